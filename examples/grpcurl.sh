#!/usr/bin/env bash
# Calls a registered function and prints its result, with only grpcurl and the shell.
# Usage: TREADLE_ADDRESS=unix:PATH grpcurl.sh add '[2, 3]'
# Over TCP, also set TREADLE_TOKEN, and for TLS TREADLE_CA_FILE.
set -euo pipefail

name=${1:?name a function} arguments=${2:-[]}
address=${TREADLE_ADDRESS:?set it to the address of the daemon}
flags=(-plaintext)
if [[ $address == unix:* ]]; then
  address=${address/#unix:\//unix:///}
else
  [[ -z ${TREADLE_CA_FILE:-} ]] || flags=(-cacert "$TREADLE_CA_FILE")
  # grpcurl expands the token itself, which keeps it out of the list of processes.
  flags+=(-expand-headers -H 'authorization: Bearer ${TREADLE_TOKEN}')
fi

# In Protobuf's text format a string has C's escapes, which printf can undo.
call() { grpcurl "${flags[@]}" -format text -d @ "$address" "treadle.v1.JobService/$1" <<<"$2"; }
quote() {
  local text=${1//\\/\\\\}
  text=${text//\"/\\\"}
  printf '"%s"' "${text//$'\n'/\\n}"
}
# Prints the first string with this name in a response.
field() {
  local pattern="[[:space:]]$1: +\"(([^\"\\]|\\\\.)*)\""
  [[ " $2" =~ $pattern ]] && printf -- "${BASH_REMATCH[1]//%/%%}\n"
}

submitted=$(call SubmitJobs "submissions { spec { call {
  name: $(quote "$name")
  arguments { codec: CODEC_JSON data { text: $(quote "$arguments") } }
} } }")
job="job_id: $(quote "$(field job_ids "$submitted")")"

# The stream ends when the job is final.
result=$(call ReadResult "$job")
if [[ ! $result =~ $'\n'\ +state:\ +JOB_STATE_SUCCEEDED ]]; then
  field traceback "$result" >&2 || field message "$result" >&2
  exit 1
fi
field text "$result" || field embedded "$result" || {
  echo "the result is large: DownloadBlob has it, as the blob $(field blob_id "$result")" >&2
  exit 1
}
