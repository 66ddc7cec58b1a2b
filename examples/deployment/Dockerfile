# An image for the executors: Baton's, with this folder and its requirements.
ARG BATON=baton:0.2.0
FROM ${BATON}
USER root
COPY requirements.txt /opt/code/
# Baton's own requirements are named too, so that a conflict fails the build and not a pod.
RUN pip install --no-cache-dir -r /opt/baton/requirements.txt -r /opt/code/requirements.txt
COPY --chown=10001:10001 . /opt/code
USER 10001:10001
