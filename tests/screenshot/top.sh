#!/bin/sh
# top.sh makes docs/top.svg from a screen of top in tmux, on the demo's node. Run it from the repository's root, after "make build".
set -eu
if [ "${1-}" != on-node ]; then
	screen=$(echo 'tests/screenshot/top.sh on-node' | bin/holdfast demo --shell tests/screenshot/site.yaml)
	printf '%s\n' "$screen" | tail -n 24 | go run ./tests/screenshot >docs/top.svg
	exit
fi

# send APP ADDRESS KILOBYTES... sends each of these amounts ten times, one amount in about a second.
send() {
	app=$1 address=$2
	shift 2
	for size in "$@" "$@" "$@"; do
		for _ in 1 2 3 4 5 6 7 8 9 10; do head -c "${size}000" /dev/zero && sleep 0.1; done
	done | holdfast exec "$app" -- socat -u -b 1400 - "UDP-SENDTO:$address:9"
}

tmux() { command tmux -u -S "${TMPDIR:-/tmp}/tmux" -f /dev/null "$@"; }
{
	send camera 10.1.0.9 150 170 240 200 140 130 160 260 220 150 &
	send archive 198.18.0.1 0 0 0 0 0 60 200 380 440 420 450 430 440 400 450 410 380 420 400 440 410 390 430 400 &
	send signage 198.18.0.1 2 2 2 2 2 2 2 2 2 2 &
	holdfast exec till -- ping -q -i 0.2 -s 900 198.18.0.1 &
} >/dev/null 2>&1
tmux new-session -d -x 80 -y 24 holdfast top
sleep 14
nsenter --net="$HOLDFAST_RUNTIME/../outside.netns" ip link set far0 down
sleep 9
tmux capture-pane -e -p
tmux kill-server
