"""Files on a disk or in a bucket: finding them, writing them safely, and streaming work over them."""
