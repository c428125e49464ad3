# The toolkit's major version must be that of torch's CUDA build.
FROM nvidia/cuda:13.0.1-devel-ubuntu24.04

RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ git libseccomp2 python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*

COPY . /tmp/source
RUN python3 -m venv /opt/kernelbench \
    && /opt/kernelbench/bin/pip install --no-cache-dir '/tmp/source[plots,ray]' \
    && rm -rf /tmp/source

RUN useradd --create-home kernelbench && install --directory --owner kernelbench /data
USER kernelbench
ENV PATH=/opt/kernelbench/bin:$PATH KERNELBENCH_HOME=/data
VOLUME /data
EXPOSE 8000

ENTRYPOINT ["kernelbench-mcp"]
CMD ["serve", "--http", "--host", "0.0.0.0"]
