"""Reports and pictures, made from a `Trace` and its findings.

`report/` stands alone. `model/` decides what a picture says, `stills/` draws that as an image, and
`explorer/` replays it in a browser; each of these imports only from those named before it.
"""
