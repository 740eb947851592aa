# Full CPython runs under bubblewrap.
apt_install bubblewrap util-linux
