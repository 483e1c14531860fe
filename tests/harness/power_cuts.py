"""Simulates a power cut, for a daemon that `treadled-faulty` runs."""

import shutil


def cut_power(folder, synced):
    """Leaves in the folder only what treadled-faulty saw being synced."""
    shutil.rmtree(folder)
    kept = {}
    for directory in (folder, folder / "blobs"):
        directory.mkdir()
        listing = synced / f"{directory.name}.listing"
        for entry in listing.read_text().splitlines() if listing.exists() else ():
            inode, name = entry.split()
            kept[directory / name] = (
                (synced / inode).read_bytes() if (synced / inode).exists() else b""
            )
    shutil.rmtree(synced)
    synced.mkdir()
    for path, contents in kept.items():
        path.write_bytes(contents)
        inode = path.stat().st_ino
        (synced / str(inode)).write_bytes(contents)
        with open(synced / f"{path.parent.name}.listing", "a") as listing:
            print(inode, path.name, file=listing)
