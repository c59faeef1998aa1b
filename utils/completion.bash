# SPDX-License-Identifier: GPL-2.0-or-later
# shellcheck shell=bash
# Completion for all of oplens's commands. Options come from --help, and their values from the
# error that names the choices.

_oplens_offer() {
	mapfile -t COMPREPLY < <(compgen -W "$1" -- "$cur")
}

_oplens_value() {
	case $1:$2 in
	*:--session-dir | *:--root | *:--output-dir* | operf:-d) _filedir -d ;;
	*:--pid | operf:-p) _pids ;;
	*:--events | *:--event | operf:-e | ocount:-e)
		_oplens_offer "$(ophelp 2>/dev/null | sed -n 's/^\([^ ]*\): (counter.*/\1/p')"
		;;
	opreport:--format | opreport:--separate | opreport:--demangle | opreport:--merge | \
		opreport:--tree | opreport:--memory | opreport:--imbalance | opreport:--reuse | \
		opreport:--redundancy)
		_oplens_offer "$("$1" "$2=?" 2>&1 | sed -n "s/.* the choices are //p" | tr -d ,)"
		;;
	*:--*) [[ $split == true ]] && _filedir ;;
	*) return 1 ;;
	esac
}

_oplens() {
	# shellcheck disable=SC2034 # _init_completion sets them all
	local cur prev words cword split command=${1##*/} at
	_init_completion -s -n : || return
	# What follows the options of these two is a command.
	if [[ $command == operf || $command == ocount ]]; then
		for ((at = 1; at <= COMP_CWORD; at++)); do
			if [[ ${COMP_WORDS[at]} != [-=:]* && ${COMP_WORDS[at - 1]} != @([=:]|-[eFdpkVCrif]) ]]; then
				_command_offset "$at"
				return
			fi
		done
	fi
	_oplens_value "$command" "$prev" && return
	if [[ $cur == -* ]]; then
		_oplens_offer "$("$1" --help 2>&1 | grep -oE -- '--[a-z][-a-z0-9]*=?' | sort -u)"
	elif [[ $cur == session:* ]]; then
		_oplens_offer "$(compgen -G 'oprofile_data/samples/*/' | sed 's|.*/\(.*\)/|session:\1|')"
		__ltrim_colon_completions "$cur"
	else
		_filedir
	fi
	[[ ${COMPREPLY[0]-} != *= ]] || compopt -o nospace
}

complete -F _oplens operf opreport opannotate oparchive opgprof opimport opcontrol ocount ophelp
