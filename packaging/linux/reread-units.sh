#!/bin/sh
# A running service is left alone: `systemctl reload` upgrades it with no outage.
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi
