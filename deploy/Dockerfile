# One image for servers and workers. Build it from the project's root:
#   docker build -f deploy/Dockerfile -t journeyman .
FROM python:3.12-slim
COPY pyproject.toml README.md LICENSE* /source/
COPY src /source/src
RUN pip install --no-cache-dir "/source[cluster,knowledge,tools,sandbox]" \
    && rm -r /source \
    && useradd --create-home journeyman
USER journeyman
WORKDIR /agents
ENTRYPOINT ["journeyman"]
