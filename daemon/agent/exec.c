// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The hooks for running other programs. A loader that cannot open the agent complains on the
 * program's standard error: after chroot, among other mounts, or as a user who may not read it. One
 * that lacks the agent's libraries does not start the program. So the agent then takes itself out
 * of that program's LD_PRELOAD.
 */
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/agent/next.h"
#include "libop/image/image.h"

#define PRELOAD "LD_PRELOAD="

static _Atomic bool is_hidden;

void exec_without_agent(void)
{
	is_hidden = true;
}

static bool can_be_loaded(void)
{
	if (!process)
		agent_join();
	if (is_hidden || !calls_begin())
		return false;
	bool can = agent_is_within_reach();
	calls_end();
	return can;
}

// The variable in which the agent has to be taken out, or NULL.
static char *const *find_harmful(char *const *environment)
{
	is_ready();
	for (; environment && *environment; environment++)
		if (strncmp(*environment, PRELOAD, strlen(PRELOAD)) == 0 &&
		    strstr(*environment, AGENT_STEM))
			return can_be_loaded() ? NULL : environment;
	return NULL;
}

// Copies the variable without the agent. False if no library is left in it.
static bool copy_others(char *to, const char *variable)
{
	char *const list = stpcpy(to, PRELOAD), *end = list;
	for (const char *at = variable + strlen(PRELOAD); *at; at += *at != 0) {
		size_t length = strcspn(at, ": ");
		if (length && !memmem(at, length, AGENT_STEM, strlen(AGENT_STEM)))
			end = mempcpy(end == list ? end : stpcpy(end, ":"), at, length);
		at += length;
	}
	*end = 0;
	return end > list;
}

// One of the words is the environment. The copy is on the stack, since this may follow vfork.
static void *run(enum next id, const uintptr_t words[6], size_t environment_at)
{
	char *const *environment = (char *const *)words[environment_at];
	char *const *harmful = find_harmful(environment);
	if (!harmful)
		return next_call(id, words);
	size_t count = 0;
	while (environment[count])
		count++;
	char *copy[count + 1], **end = copy, others[strlen(*harmful) + 1];
	for (char *const *at = environment; *at; at++)
		if (at != harmful || copy_others(others, *at))
			*end++ = at == harmful ? others : *at;
	*end = NULL;
	uintptr_t changed[6];
	memcpy(changed, words, sizeof(changed));
	changed[environment_at] = (uintptr_t)copy;
	return next_call(id, changed);
}

#define DEFINE_RUNNER(name, environment_at)                                               \
	WORD_HOOK(name)                                                                   \
	{                                                                                 \
		return run(NEXT_##name, (uintptr_t[]){a, b, c, d, e, f}, environment_at); \
	}

DEFINE_RUNNER(execve, 2)
DEFINE_RUNNER(execvpe, 2)
DEFINE_RUNNER(fexecve, 2)
DEFINE_RUNNER(execveat, 3)
DEFINE_RUNNER(posix_spawn, 5)
DEFINE_RUNNER(posix_spawnp, 5)

static int run_vector(enum next id, const char *path, char *const *arguments,
		      char *const *environment)
{
	uintptr_t words[6] = {(uintptr_t)path, (uintptr_t)arguments, (uintptr_t)environment};
	return (int)(intptr_t)run(id, words, 2);
}

EXPORT int execv(const char *path, char *const arguments[])
{
	return run_vector(NEXT_execve, path, arguments, environ);
}

EXPORT int execvp(const char *file, char *const arguments[])
{
	return run_vector(NEXT_execvpe, file, arguments, environ);
}

static int run_list(enum next id, const char *path, const char *first, va_list rest,
		    bool has_environment)
{
	va_list counted;
	va_copy(counted, rest);
	size_t count = 1;
	for (const char *at = first; at; at = va_arg(counted, char *))
		count++;
	va_end(counted);
	char *arguments[count];
	for (size_t i = 0; i < count; i++)
		arguments[i] = i ? va_arg(rest, char *) : (char *)first;
	return run_vector(id, path, arguments, has_environment ? va_arg(rest, char **) : environ);
}

#define DEFINE_LIST_RUNNER(name, id, has_environment)                          \
	EXPORT int name(const char *path, const char *first, ...)              \
	{                                                                      \
		va_list rest;                                                  \
		va_start(rest, first);                                         \
		int result = run_list(id, path, first, rest, has_environment); \
		va_end(rest);                                                  \
		return result;                                                 \
	}

DEFINE_LIST_RUNNER(execl, NEXT_execve, false)
DEFINE_LIST_RUNNER(execle, NEXT_execve, true)
DEFINE_LIST_RUNNER(execlp, NEXT_execvpe, false)

// These two take no environment, so the process's own has to change.
static void *run_shell(enum next id, const uintptr_t words[6])
{
	char *const *harmful = find_harmful(environ);
	if (harmful) {
		char others[strlen(*harmful) + 1];
		copy_others(others, *harmful);
		setenv("LD_PRELOAD", others + strlen(PRELOAD), 1);
	}
	return next_call(id, words);
}

WORD_HOOK(system)
{
	return run_shell(NEXT_system, (uintptr_t[]){a, b, c, d, e, f});
}

WORD_HOOK(popen)
{
	return run_shell(NEXT_popen, (uintptr_t[]){a, b, c, d, e, f});
}
