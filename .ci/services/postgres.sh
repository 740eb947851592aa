# Exports POSTGRES_BIN, the folder with initdb and postgres. The tests start their own servers.
conda_install postgres postgresql pgvector
export POSTGRES_BIN="$SERVICES/postgres/bin"
# PostgreSQL refuses to run as root.
id postgres >/dev/null 2>&1 || useradd --system postgres
