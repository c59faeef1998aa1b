// SPDX-License-Identifier: GPL-2.0-or-later
#include "libop/attribute/modules.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "libop/base/clock.h"
#include "libop/base/file.h"
#include "libop/base/intern.h"
#include "libop/base/proc_stat.h"
#include "libop/base/text.h"
#include "libop/image/elf_symbols.h"
#include "libop/image/kallsyms.h"

#define IDLE_NS (30 * NS_PER_S)
#define BROKER_NS (100 * NS_PER_US) // what a search waits for, beside its CPU time
enum {
	IDLE_LIMIT = 256,
	RETRY_FACTOR = 1000, // a search that failed is not repeated for so many times its duration
};

void modules_deinit(struct modules *modules)
{
	for (struct map_slot *slot = NULL; (slot = map_next(&modules->files, slot));)
		module_unref(slot->pointer);
	map_free(&modules->files);
	for (struct map_slot *slot = NULL; (slot = map_next(&modules->build_ids, slot));)
		free(slot->pointer);
	map_free(&modules->build_ids);
	accounts_free(&modules->accounts);
}

void modules_add_build_id(struct modules *modules, const char *path, const char *build_id)
{
	uint64_t key = hash_bytes(path, strlen(path));
	autofree char *earlier = map_get_pointer(&modules->build_ids, key);
	// Two builds at one path cannot be told apart by the path.
	map_put_pointer(&modules->build_ids, key,
			xstrdup(!earlier || equal(earlier, build_id) ? build_id : ""));
}

static char *build_id_of(const struct modules *modules, const struct mmap_record *mmap,
			 const char *path)
{
	const char *listed = map_get_pointer(&modules->build_ids, hash_bytes(path, strlen(path)));
	return listed && !mmap->build_id_size
		       ? xstrdup(listed)
		       : text_from_bytes(mmap->build_id, mmap->build_id_size);
}

static bool same_file(const char *a, const char *b)
{
	struct stat first, second;
	return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

// The root directory of a process that sees other files than we do; otherwise -1.
static int open_root(struct mapper mapper)
{
	for (int i = 0; i < 2; i++) {
		uint32_t pid = i ? mapper.ancestor : mapper.pid;
		autofree char *root = format_text("/proc/%u/root", pid),
			      *mounts = format_text("/proc/%u/ns/mnt", pid);
		if (same_file(root, "/") && same_file(mounts, "/proc/self/ns/mnt"))
			return -1;
		int fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
		if (fd >= 0)
			return fd;
	}
	return -1;
}

// The last of the numbers in a field of /proc/PID/status.
static uint32_t last_status_number(uint32_t pid, const char *key, uint32_t fallback)
{
	autofree char *path = format_text("/proc/%u/status", pid);
	autofree char *value = file_read_field(path, key);
	const char *tab = value ? strrchr(value, '\t') : NULL;
	return value ? strtoul(tab ? tab : value, NULL, 10) : fallback;
}

// The real user: a setuid program lends the one who ran it nothing.
static uid_t user_of(uint32_t pid)
{
	autofree char *path = format_text("/proc/%u/status", pid);
	autofree char *users = file_read_field(path, "Uid");
	return users ? strtoul(users, NULL, 10) : USER_UNKNOWN;
}

// Notes the user that /proc gave. A process that had ended most likely had its ancestor's user.
static uid_t settle_user(struct mapper mapper, uid_t found)
{
	struct process_user *user = mapper.user;
	if (found == USER_UNKNOWN)
		found = user && user->is_current ? user->uid : user_of(mapper.ancestor);
	if (found == USER_UNKNOWN && user && user->is_known)
		found = user->uid;
	if (user)
		*user = (struct process_user){found, true, true};
	return found;
}

// Whose account is charged. The process may have changed its user since, so open nothing as them.
static uid_t paying_user(struct mapper mapper)
{
	return mapper.user && mapper.user->is_current ? mapper.user->uid
						      : settle_user(mapper, user_of(mapper.pid));
}

struct account *modules_account(struct modules *modules, struct mapper mapper)
{
	return modules->search->distrust ? accounts_find(&modules->accounts, paying_user(mapper))
					 : NULL;
}

enum key_kind { KEY_MAPPED_BY, KEY_AUTHORED_BY, KEY_LEFT_OUT };

static uint64_t user_key(uint64_t key, enum key_kind kind, uid_t user)
{
	return hash_bytes((uint64_t[]){key, map_key(kind, user)}, 2 * sizeof(uint64_t));
}

static uint64_t identity_key(const char *path, const char *build_id, const struct mmap_record *mmap)
{
	autofree char *plain = image_plain_path(path);
	autofree char *text =
		*build_id ? format_text("%s %s", build_id, plain)
			  : format_text("%" PRIu64 " %" PRIu64 " %" PRIu64 " %d %s", mmap->device,
					mmap->inode, mmap->generation,
					equal(path, "[vdso]") && mmap->start <= UINT32_MAX, plain);
	return hash_bytes(text, strlen(text));
}

// A file that was missed may be found through the next process that maps it.
static struct module *find_usable(const struct modules *modules, uint64_t key, uint32_t pid)
{
	struct module *module = map_get_pointer(&modules->files, key);
	if (!module)
		return NULL;
	module->used_ns = 0;
	if (!modules->live)
		return module;
	if (module->image->fd >= 0)
		return image_changed(module->image) ? NULL : module;
	return pid && pid == module->missed_pid && monotonic_ns() < module->retry_ns ? module
										     : NULL;
}

static void remember(struct modules *modules, uint64_t key, struct module *module)
{
	module->references++;
	module_unref(map_get_pointer(&modules->files, key));
	map_put_pointer(&modules->files, key, module);
}

struct module *modules_left_out(struct modules *modules, const struct account *account)
{
	const char *what =
		!account_has_time(account) ? "kept the profiler too busy with their mappings"
		: !account_has_descriptors(account) ? "had too many files mapped"
						    : "had too many mappings, or too large ones";
	uint64_t key = user_key((uintptr_t)what, KEY_LEFT_OUT, account->user);
	struct module *module = map_get_pointer(&modules->files, key);
	if (!module) {
		struct image *image = image_create(IMAGE_FILE, "[left out]");
		image->is_left_out = true;
		image->problem =
			account->user == USER_UNKNOWN
				? format_text("processes of unknown users %s", what)
				: format_text("the processes of user %u %s", account->user, what);
		module = module_create(image, NULL, modules->search);
		map_put_pointer(&modules->files, key, module);
	}
	module->used_ns = 0;
	return module;
}

static struct module *search_file(struct modules *modules, const struct mmap_record *mmap,
				  const char *build_id, struct mapper mapper, uint64_t mapped_ns)
{
	// The user is read first: if the process was there for its root, it was there for that too.
	uid_t user = modules->live ? user_of(mapper.pid) : modules->paths->user;
	autoclose int root = modules->live ? open_root(mapper) : -1;
	uid_t payer = modules->search->distrust ? settle_user(mapper, user) : 0;
	struct account *account = accounts_find(&modules->accounts, payer);
	struct mapped_file file = {
		.path = mmap->path,
		.build_id = build_id,
		.inode = modules->live || modules->same_host ? mmap->inode : 0,
		.generation = mmap->generation,
		.start = mmap->start,
		.size = mmap->size,
		.mapped_ns = mapped_ns,
		.pid = modules->live ? mapper.pid : 0,
		.origin = {user, root},
		.account = account,
		.is_checked_later = modules->has_code,
	};
	ACCOUNT_TIME(account);
	account_spend(account, BROKER_NS);
	uint64_t start_ns = monotonic_ns();
	struct image *image = image_locate(&file, modules->paths);
	if (modules->search->distrust) {
		bool is_chosen = payer && (root >= 0 || image->is_copy || image->fd < 0);
		image->author = is_chosen ? payer : image->owner;
		image->account = accounts_find(&modules->accounts, image->author);
		image_charge(image, account);
	}
	struct module *module = module_create(image, NULL, modules->search);
	module->missed_pid = mapper.pid;
	module->retry_ns = start_ns + RETRY_FACTOR * (monotonic_ns() - start_ns);
	return module;
}

struct module *modules_file(struct modules *modules, const struct mmap_record *mmap,
			    struct mapper mapper, uint64_t mapped_ns)
{
	autofree char *build_id = build_id_of(modules, mmap, mmap->path);
	uint64_t key = identity_key(mmap->path, build_id, mmap), own_key = key;
	struct module *module = find_usable(modules, key, mapper.pid);
	if (!module && modules->search->distrust) {
		// Processes whose user is unknown need not be one user's.
		uid_t user = paying_user(mapper);
		own_key = user_key(user == USER_UNKNOWN ? key + mapper.pid : key, KEY_MAPPED_BY,
				   user);
		module = find_usable(modules, own_key, mapper.pid);
	}
	if (module)
		return module;
	const struct account *account = modules_account(modules, mapper);
	if (!account_has_time(account) || !account_room(account) ||
	    !account_has_descriptors(account))
		return modules_left_out(modules, account);

	struct module *made = search_file(modules, mmap, build_id, mapper, mapped_ns);
	uid_t author = made->image->author;
	// /proc gives inodes and the kernel's records give build IDs, for the very same files.
	uint64_t by_build = identity_key(mmap->path, made->image->build_id, mmap);
	if (author)
		by_build = user_key(by_build, KEY_AUTHORED_BY, author);
	module = find_usable(modules, by_build, 0);
	if (!module)
		module = made;
	remember(modules, by_build, module);
	remember(modules, author ? own_key : key, module);
	module_unref(made);
	return module;
}

// The real time at which a process began, or 0.
static uint64_t start_time_ns(uint32_t pid)
{
	struct proc_stat stat;
	if (!proc_stat_read(pid, pid, &stat))
		return 0;
	return clock_ns(CLOCK_REALTIME) - clock_ns(CLOCK_BOOTTIME) + stat.started_ns;
}

struct image *modules_anonymous_image(struct modules *modules, struct mapper mapper, uint32_t owner)
{
	struct image *image = image_create(IMAGE_ANONYMOUS, "anon");
	if (!modules->live)
		return image;
	image->account = modules_account(modules, mapper);
	image->author = image->account ? image->account->user : 0;
	if (!account_has_descriptors(image->account)) {
		image->problem = xstrdup(modules_left_out(modules, image->account)->image->problem);
		return image;
	}
	ACCOUNT_TIME(image->account);
	image->origin.root = open_root(mapper);
	image_charge(image, image->account);
	image->jit_pid =
		last_status_number(mapper.pid, "NSpid", image->origin.root < 0 ? mapper.pid : 0);
	image->owner = last_status_number(mapper.pid, "Uid", owner);
	image->origin.user = image->owner;
	// The slack covers the coarse clock of file times, and a process that has already ended.
	uint64_t started_ns = start_time_ns(mapper.pid);
	image->jit_started_ns =
		started_ns ? started_ns - 20 * NS_PER_MS : clock_ns(CLOCK_REALTIME) - 2 * NS_PER_S;
	return image;
}

void modules_sweep(struct modules *modules, uint64_t now_ns)
{
	autovec VEC(struct map_slot) idle = {0};
	for (struct map_slot *slot = NULL; (slot = map_next(&modules->files, slot));) {
		struct module *module = slot->pointer;
		if (module->mappings || !module->used_ns)
			module->used_ns = now_ns;
		if (!module->mappings)
			vec_push(&idle, *slot);
	}
	vec_each (slot, &idle) {
		struct module *module = slot->pointer;
		if (now_ns - module->used_ns < (idle.count > IDLE_LIMIT ? 1 : IDLE_NS))
			continue;
		map_remove(&modules->files, slot->key);
		module_unref(module);
	}
}

// `text` is where a module or the core begins, if kallsyms names it; else 0.
static void map_kernel_code(const struct modules *modules, address_space *kernel,
			    struct image *image, char *label, struct mapping where, uint64_t text)
{
	where.module = module_create(image, label, modules->search);
	where.module->slide = label ? text : text ? text - UINT64_C(0xffffffff81000000) : 0;
	space_map(kernel, where);
	module_unref(where.module);
}

static struct error *map_vmlinux(const struct modules *modules, const char *path, uint64_t text,
				 address_space *kernel)
{
	struct elf_file *file = elf_file_open(file_open_regular(-1, path), true);
	if (!file)
		return error_new(
			"%s is no readable ELF file; --vmlinux wants the uncompressed kernel",
			path);
	autofree char *running = kernel_build_id("/sys"), *real = realpath(path, NULL);
	uint64_t linked = elf_symbols_address(file, "_text"),
		 end = elf_symbols_address(file, "_etext");
	struct image *image = image_create(IMAGE_FILE, real ? real : path);
	bool fits = linked && (!*running || equal(running, file->build_id)) &&
		    image_adopt(image, dup(file->fd));
	elf_file_close(file);
	if (!fits || !text) {
		image_unref(image);
		return error_new(
			fits ? "%s cannot be placed, since kernel addresses are hidden from you (kernel.kptr_restrict)"
			     : "%s is not the running kernel with its symbols; leave --vmlinux out to use /proc/kallsyms",
			path);
	}
	map_kernel_code(
		modules, kernel, image, NULL,
		(struct mapping){.start = text, .end = text + end - linked, .bias = text - linked},
		0);
	return NULL;
}

void modules_map_recorded_kernel(const struct modules *modules, const struct mmap_record *mmap,
				 address_space *kernel)
{
	static const char core_name[] = "[kernel.kallsyms]";
	bool core = starts_with(mmap->path, core_name);
	struct mapping where = {.start = mmap->start, .end = mmap->start + mmap->size};
	where.end = where.end < where.start ? UINT64_MAX : where.end;
	struct image *image = image_create(IMAGE_KERNEL, core ? "/proc/kallsyms" : mmap->path);
	free(image->build_id);
	image->build_id = build_id_of(modules, mmap, core ? core_name : mmap->path);
	// The offset of the core's mapping is the address that _text had in that boot.
	autofree char *running =
		core && ends_with(mmap->path, "]_text") ? kernel_build_id("/sys") : xstrdup("");
	uint64_t text = *running && equal(running, image->build_id) && mmap->offset
				? kernel_text_address("/proc")
				: 0;
	if (text)
		where.bias = mmap->offset - text;
	else
		image->problem = xstrdup(
			core ? "the recorded kernel is not the one running, or its symbols are hidden"
			     : "a recording's kernel modules are not looked for");
	map_kernel_code(modules, kernel, image, NULL, where, text);
}

struct error *modules_map_kernel(const struct modules *modules, const char *vmlinux,
				 address_space *kernel)
{
	uint64_t text = kernel_text_address("/proc");
	struct image *image = image_create(IMAGE_KERNEL, text ? "/proc/kallsyms" : "no-vmlinux");
	free(image->build_id);
	image->build_id = kernel_build_id("/sys");
	if (!text)
		image->problem = xstrdup(
			"kernel addresses are hidden from this user by kernel.kptr_restrict");
	map_kernel_code(modules, kernel, image, NULL,
			(struct mapping){.start = UINT64_C(1) << 63, .end = UINT64_MAX}, text);
	autovec kernel_modules loaded = {0};
	kernel_modules_read("/proc", &loaded);
	vec_each (module, &loaded)
		map_kernel_code(modules, kernel, image_ref(image), xstrdup(module->name),
				(struct mapping){.start = module->start,
						 .end = module->start + module->size},
				module->start);
	return vmlinux ? map_vmlinux(modules, vmlinux, text, kernel) : NULL;
}
