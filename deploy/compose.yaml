# One machine, on SQLite. Put sqlvouch.env and sqlvouch.pem from `sqlvouch setup` beside this file,
# and let user 10001 read the key: chown 10001 sqlvouch.pem
services:
  sqlvouch:
    build: { context: .., dockerfile: deploy/Dockerfile }
    env_file: sqlvouch.env
    environment:
      SQLVOUCH_PRIVATE_KEY_FILE: /run/secrets/key
    secrets: [key]
    ports: ["127.0.0.1:3000:3000"]
    volumes: [data:/var/lib/sqlvouch]
    tmpfs: [/tmp]
    read_only: true
    init: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    restart: unless-stopped
    stop_grace_period: 30s
secrets:
  key: { file: sqlvouch.pem }
volumes:
  data:
