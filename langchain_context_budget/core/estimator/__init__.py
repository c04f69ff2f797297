"""Estimates a request's tokens without a tokenizer: a linear model whose weights a Kalman filter learns.

The weights start at 1 (the prior), and learn from the difference between successive counts, so that the chat
template's constant cancels out.

In: messages and schemas, as feature vectors (`message_features`, `features`), and the server's counts.
Out: an `Estimate` from `Calibration.predict`, and a better `Calibration` from `Calibration.learn`.
"""
