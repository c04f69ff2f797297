"""How the journal shows each old step, and the notes on what it cannot keep."""
