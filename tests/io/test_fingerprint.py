from lookonce.io.fingerprint import compute_fingerprint


def test_fingerprint_is_size_and_crc32(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"123456789")
    assert compute_fingerprint(path) == "9-cbf43926"  # The published check value of CRC-32.


def test_fingerprint_covers_start_middle_and_end_of_large_file(tmp_path):
    path = tmp_path / "file"
    cases = [(2**26, 0), (2**26, 2**25 + 7), (2**26, 2**26 - 1), (2**27, 0), (2**27, 1), (2**27, 2**27 - 1)]
    fingerprints = set()
    for size, offset in cases:
        with path.open("wb") as file:
            file.truncate(size)
            file.seek(offset)
            file.write(b"x")
        fingerprints.add(compute_fingerprint(path))
    assert len(fingerprints) == len(cases)
