from tests.op_table.case import B, plain

CASES = [plain(f"fft.{op}", (B, 5, 2), options={"axes": (1, 2)}) for op in ("fftshift", "ifftshift")]
for op in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    for options in ({}, {"n": 3, "norm": "ortho"}, {"n": 4, "norm": "forward"}, {"n": 11}, {"n": 6, "axis": 1}):
        CASES.append(plain(f"fft.{op}", (B, 2, 5), options=options, complex=op not in ("rfft", "ihfft")))
for op in ("fftn", "ifftn", "rfftn", "irfftn"):
    for options in ({"axes": (1, 2)}, {"axes": (2, 1), "s": (3, 7), "norm": "ortho"}, {"axes": (1, 2), "s": (4, 4)}):
        CASES.append(plain(f"fft.{op}", (B, 3, 4), options=options, complex=op != "rfftn"))
