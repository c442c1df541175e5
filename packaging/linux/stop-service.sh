#!/bin/sh
# dpkg says `remove`, and rpm that 0 versions will be left. Anything else is an upgrade.
case "$1" in
    remove | 0)
        units="emberwire-shuffle.socket emberwire-shuffle.service"
        if [ -d /run/systemd/system ]; then
            systemctl stop $units || true
        fi
        systemctl --quiet disable $units || true
        ;;
esac
