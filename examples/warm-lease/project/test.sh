#!/bin/sh
# Prints each result as it comes, and keeps them all in results/report.txt.
mkdir -p results
status=0

check() {
  if [ "$2" = "$3" ]; then verdict=ok; else verdict=FAILED status=1; fi
  echo "$verdict: $1" | tee -a results/report.txt
}

check "lowers the case" "$(sh slug.sh Hello)" hello
check "joins words" "$(sh slug.sh 'warm,  leased sandbox')" warm-leased-sandbox
check "trims the ends" "$(sh slug.sh ' (draft) ')" draft
check "has no route to a network" "$(sed 1d /proc/net/route)" ""
exit $status
