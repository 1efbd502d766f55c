"""Detection of DICOM by its first bytes, without pydicom. Many such files have no extension."""

START_BYTES = 132


def is_dicom(start: bytes) -> bool:
    if start[128:132] == b"DICM":
        return True
    # Older writers leave the preamble out. The file then opens with a low tag of group 2 or 8,
    # followed by a value representation or by a short length.
    little = start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:4] == b"\x00"
    big = start[:3] == b"\x00\x08\x00"
    return (little or big) and (start[4:6].isupper() or start[5:8] == b"\0\0\0")
