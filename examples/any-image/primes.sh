#!/bin/sh
# Runs in the guest: writes the primes below $1 to the file $2.
set -eu

: > "$2"
count=0
n=2
while [ "$n" -lt "$1" ]; do
  divisor=2
  while [ $((divisor * divisor)) -le "$n" ] && [ $((n % divisor)) -ne 0 ]; do divisor=$((divisor + 1)); done
  if [ $((divisor * divisor)) -gt "$n" ]; then
    echo "$n" >> "$2"
    count=$((count + 1))
  fi
  n=$((n + 1))
done
echo "found $count primes below $1"
