# shellcheck shell=sh
# STATE_DIR [HOME]. Lets every user make records, as /tmp does. If this fails, so does the admission.
PATH=/usr/bin:/bin:$PATH
chmod 1777 -- "$1/" && { [ -z "$2" ] || chmod 711 -- "$2"; }
