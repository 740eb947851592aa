# Programs that the manual's examples use. Compose only reads a file, so it needs no Docker engine.
command -v curl >/dev/null || apt_install curl
conda_install compose docker-compose
