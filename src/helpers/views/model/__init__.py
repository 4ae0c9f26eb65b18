"""What a picture says, apart from how it is drawn.

A `Story` indexes a trace. Folding groups its nodes, a `Timeline` merges its events into moments,
and from those come the graph's `Scene` and the version counters' tracks.
"""
