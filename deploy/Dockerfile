# From the repository's root: docker build --file deploy/Dockerfile --tag tt-persist .
FROM python:3.13-slim

COPY pyproject.toml requirements.lock README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir --constraint /source/requirements.lock '/source[http]' \
    && rm -r /source \
    && useradd --system --uid 10001 tt-persist \
    && install -d -o tt-persist /data

USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 7233
ENTRYPOINT ["tt-persist"]
CMD ["serve"]
