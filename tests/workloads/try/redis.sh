#!/bin/sh
# Starts Redis as a daemon with 4 million keys, reads them at random, and stops it. Arguments: SERVER SOCKET.
set -e
"$1" --port 0 --unixsocket "$2" --save '' --daemonize yes --pidfile "$2.pid" --enable-debug-command yes
until redis-cli -s "$2" ping > /dev/null 2>&1; do sleep 0.01; done
redis-cli -s "$2" debug populate 4000000
redis-benchmark -s "$2" -q -r 4000000 -n 2000000 -P 64 -c 4 get key:__rand_int__
redis-cli -s "$2" shutdown nosave
