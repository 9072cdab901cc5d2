# docker build -t ferrule . && docker run -p 127.0.0.1:8000:8000 -v ferrule:/home/ferrule/.cache ferrule
# Files, batches and stored responses also need a key: -e FERRULE_API_KEY
FROM python:3.12-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
COPY . /source
RUN python -m venv /opt/ferrule && /opt/ferrule/bin/pip install --no-cache-dir /source

FROM python:3.12-slim
COPY --from=build /opt/ferrule /opt/ferrule
RUN useradd --create-home ferrule && install -d -o ferrule /home/ferrule/.cache
USER ferrule
ENV PATH=/opt/ferrule/bin:$PATH FERRULE_DATA_DIR=/home/ferrule/.cache/ferrule/data
EXPOSE 8000
HEALTHCHECK --start-period=10m CMD ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["ferrule"]
CMD ["serve", "--host", "0.0.0.0"]
