#!/bin/sh
# A whole job with curl alone: upload a model, tune it, follow its progress, and save the plan.
#
#     examples/job_with_curl.sh http://127.0.0.1:8000 model.onnx model.plan
#
# The model must be one file, with fixed shapes. Set INTARSIA_TOKEN if the service needs a token.
set -eu
service=$1 model=$2 plan=$3

api() {
    route=$1
    shift
    # The token goes through standard input, where other users of the machine cannot see it.
    echo "Authorization: Bearer ${INTARSIA_TOKEN:-}" | curl --silent --show-error --fail-with-body --header @- "$@" "$service/v1/$route"
}

# Prints the id that a request answers with. A refusal is a problem document, whose "detail" says what to mend.
create() {
    answer=$(api "$@") || { echo "$answer" >&2; exit 1; }
    answer=${answer#*'"id":"'}
    echo "${answer%%'"'*}"
}

graph=$(create graphs --url-query "name=${model##*/}" --request POST --upload-file "$model")

# With the key, a retry gets the same job and does not start another.
job=$(create jobs --retry 3 --header "Idempotency-Key: $graph-$$-$(date +%s)" --json "{\"graph_id\": \"$graph\", \"budget\": 60}")

api "jobs/$job/events" --no-buffer >&2 # server-sent events, until the job ends
result=$(api "jobs/$job")
printf '%s\n' "$result"
case $result in
*'"state":"succeeded"'*) api "jobs/$job/plan" --output "$plan" ;;
*) exit 1 ;;
esac
