FROM python:3.14-slim
RUN pip install --no-cache-dir 'mlflow[auth]==3.19.0' 'psycopg[binary]==3.3.11' 'boto3==1.45.15' \
    && useradd --create-home mlflow \
    && install --directory --owner mlflow /artifacts
COPY start.sh auth.ini /opt/mlflow/
USER mlflow
WORKDIR /home/mlflow
CMD ["bash", "/opt/mlflow/start.sh"]
