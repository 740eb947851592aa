command -v chromium >/dev/null || apt_install chromium fonts-dejavu-core
