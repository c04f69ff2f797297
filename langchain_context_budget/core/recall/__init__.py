"""Reading back what has left the request.

In: the history as it reached us, and a call of the recall tool.
Out: an exact answer that says whether it is complete, and a count of what the agent fetches again.
"""
