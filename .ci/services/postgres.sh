# Exports POSTGRES_BIN, the folder with initdb and postgres. The tests start their own servers.
compgen -G "/usr/lib/postgresql/*/bin/initdb" >/dev/null || apt_install postgresql
POSTGRES_BIN="$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1)"
export POSTGRES_BIN
