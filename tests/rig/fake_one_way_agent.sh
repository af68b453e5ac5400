# A fake agent CLI. Usage: sh fake_one_way_agent.sh FIXTURE ARGUMENTS...
# It saves its arguments and its task in $HOME, and prints the fixture. A line that starts with "$ " is run instead.
fixture=$1
shift
printf '%s\n' "$@" >"$HOME/arguments"
cat >"$HOME/task"
while IFS= read -r line; do
  case $line in
    '$ '*) eval "${line#??}" ;;
    *) printf '%s\n' "$line" ;;
  esac
done <"$fixture"
