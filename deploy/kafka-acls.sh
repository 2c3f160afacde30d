#!/bin/sh
# Grants one of the monitor's roles to a Kafka principal. docs/operations/security.md explains the roles.
set -eu
if [ $# -lt 2 ]; then
  echo "usage: $0 worker|agent|gate|viewer|reviewer|analyst|doctor User:NAME [options of kafka-acls.sh]" >&2
  exit 2
fi
role=$1 principal=$2 prefix=${DIVMON_PREFIX:-divmon}
shift 2

topics() { for topic; do printf ' --topic %s.%s' "$prefix" "$topic"; done; }
every_topic="--resource-pattern-type prefixed --topic $prefix."

case $role in
  worker) grants="
    $every_topic --operation Read --operation Write --operation Create --operation DescribeConfigs
    --group $prefix --operation Read
    --resource-pattern-type prefixed --transactional-id $prefix- --operation Write
    --cluster --operation DescribeConfigs" ;;
  agent) grants="$(topics predictions actions) --operation Write" ;;
  gate) grants="$(topics flags progress) --operation Read" ;;
  viewer) grants="$(topics signatures flags drift tallies progress) --operation Read" ;;
  reviewer) grants="
    $(topics signatures flags reviews) --operation Read
    $(topics reviews) --operation Write" ;;
  analyst) grants="
    $(topics predictions actions baselines reviews dead-letters) --operation Read
    $(topics actions) --operation DescribeConfigs
    $(topics baselines) --operation Write" ;;
  doctor) grants="
    $every_topic --operation Describe --operation DescribeConfigs
    $(topics predictions actions baselines flags progress) --operation Read
    --group $prefix --operation Describe
    --cluster --operation DescribeConfigs" ;;
  *) echo "$0: there is no role $role" >&2; exit 2 ;;
esac

echo "$grants" | while read -r grant; do
  # Each line is split into options on purpose. Kafka's names hold no spaces.
  [ -z "$grant" ] || "${KAFKA_ACLS:-kafka-acls.sh}" "$@" --add --allow-principal "$principal" $grant </dev/null
done
