# Stand-ins for the images that a machine with no registry cannot pull, made of the same programs.
# The context is the folder that install.sh fills.

FROM scratch AS debian
COPY debian /
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin

FROM scratch AS pause
COPY node/debian/usr/bin/catatonit /pause
USER 65535:65535
ENTRYPOINT ["/pause", "-P"]

FROM debian AS nats
COPY nats-server /usr/local/bin/
ENTRYPOINT ["nats-server"]

FROM debian AS prometheus
COPY prometheus /usr/local/bin/
ENTRYPOINT ["prometheus"]

FROM debian AS postgres
RUN useradd --uid 999 --user-group --system postgres
COPY postgres /opt/postgres
COPY start-postgres.sh /usr/local/bin/
ENV PATH=/opt/postgres/bin:$PATH PGDATA=/var/lib/postgresql/18/docker
STOPSIGNAL SIGINT
ENTRYPOINT ["start-postgres.sh"]
