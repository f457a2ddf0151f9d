# The server and the ingest service. Neither needs torch.
FROM python:3.11-slim
COPY . /src
RUN pip install --no-cache-dir "/src[postgres,s3]" \
    && useradd --create-home --uid 1000 backspan \
    && install -d -o backspan -m 700 /data
USER backspan
WORKDIR /home/backspan
EXPOSE 8000
