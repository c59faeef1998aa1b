// SPDX-License-Identifier: GPL-2.0-or-later
/* The socket and the ring through which records leave. */
#include <pub_tool_aspacemgr.h>
#include <pub_tool_libcassert.h>
#include <pub_tool_libcprint.h>
#include <pub_tool_mallocfree.h>

#include "daemon/tracer/tracer.h"

// Valgrind's core has these, and its installed headers do not.
extern SysRes VG_(am_shared_mmap_file_float_valgrind)(SizeT length, UInt protection, Int fd,
						      Off64T offset);
extern Int VG_(safe_fd)(Int fd);

enum { SOCK_SEQPACKET = 5, OPEN_PATH = 010000000 };

static struct wire_ring *ring;
static Int socket_fd = -1, listener_fd = -1;
static struct vki_sockaddr_un address = {.sun_family = VKI_AF_UNIX};
static struct wire_hello identity; // as this process's next child will give it
static UInt sent, freed, turns_seen;
static Bool is_shared; // the ring
static UChar *buffer, *cursor;
static ThreadId borrower;

Bool channel_is_open(void)
{
	return socket_fd >= 0;
}

static void hang_up(void)
{
	if (socket_fd >= 0)
		system_call(__NR_close, socket_fd, 0, 0, 0);
	socket_fd = -1;
}

// Returns the descriptor that came with the message, if one did.
static Int exchange(Long call, void *data, SizeT size)
{
	struct {
		struct vki_cmsghdr header;
		Int fd;
	} rights = {.fd = -1};
	struct vki_iovec part = {data, size};
	struct vki_msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
	if (call == __NR_recvmsg) {
		message.msg_control = &rights;
		message.msg_controllen = sizeof(rights);
	}
	Long moved = -VKI_EINTR;
	while (socket_fd >= 0 && moved == -VKI_EINTR)
		moved = system_call(call, socket_fd, (Long)&message, VKI_MSG_NOSIGNAL, 0);
	if (moved != (Long)size)
		hang_up();
	return rights.fd;
}

static void begin_buffer(void)
{
	cursor = buffer = ring->buffers[sent % WIRE_BUFFERS];
	ring->unsent = (ULong)sent << 32;
}

const HChar *channel_locate(const HChar *path)
{
	Int fd = (Int)system_call(__NR_open, (Long)path, OPEN_PATH, 0, 0);
	if (VG_(strstr)(path, DESCRIPTORS) == path)
		system_call(__NR_close, VG_(strtoll10)(path + sizeof(DESCRIPTORS) - 1, NULL), 0, 0,
			    0);
	listener_fd = fd < 0 ? -1 : VG_(safe_fd)(fd);
	VG_(sprintf)(address.sun_path, DESCRIPTORS "%d", listener_fd);
	return address.sun_path;
}

void channel_pass_on(Bool passes)
{
	system_call(__NR_fcntl, listener_fd, VKI_F_SETFD, passes ? 0 : VKI_FD_CLOEXEC, 0);
}

// Without a shared one, records go to memory that nobody reads.
static void replace_ring(struct wire_ring *shared)
{
	if (ring)
		VG_(am_munmap_valgrind)((Addr)ring, sizeof(*ring));
	is_shared = shared != NULL;
	ring = shared ? shared : VG_(am_shadow_alloc)(sizeof(*ring));
	if (!ring)
		VG_(out_of_memory_NORETURN)("oplens.ring", sizeof(*ring));
}

void channel_connect(void)
{
	hang_up();
	Int fd = (Int)system_call(__NR_socket, VKI_AF_UNIX, SOCK_SEQPACKET, 0, 0);
	socket_fd = fd < 0 ? -1 : VG_(safe_fd)(fd);
	if (system_call(__NR_connect, socket_fd, (Long)&address, sizeof(address), 0) < 0)
		hang_up();
	exchange(__NR_sendmsg, &identity, sizeof(identity));
	fd = exchange(__NR_recvmsg, &identity.parent_stream, sizeof(identity.parent_stream));
	SysRes mapped = VG_(am_shared_mmap_file_float_valgrind)(
		sizeof(*ring), VKI_PROT_READ | VKI_PROT_WRITE, fd, 0);
	system_call(__NR_close, fd, 0, 0, 0);
	if (sr_isError(mapped))
		hang_up();
	replace_ring(sr_isError(mapped) ? NULL : (void *)sr_Res(mapped));
	sent = freed = 0;
	begin_buffer();
}

UInt channel_count_fork(void)
{
	return ++identity.fork_serial;
}

static void fetch_cursor(void)
{
	if (borrower)
		VG_(get_shadow_regs_area)(borrower, (UChar *)&cursor, 1, 0, sizeof(Addr));
}

static void put_cursor(void)
{
	Addr state[2] = {(Addr)cursor, (Addr)buffer + WIRE_BUFFER_FILL};
	if (borrower)
		VG_(set_shadow_regs_area)(borrower, 1, 0, sizeof(state), (UChar *)state);
	__atomic_store_n(&ring->unsent, (ULong)sent << 32 | (cursor - buffer), __ATOMIC_RELEASE);
}

void channel_lend(ThreadId tid)
{
	borrower = tid;
	put_cursor();
}

void channel_take_back(void)
{
	fetch_cursor();
	borrower = VG_INVALID_THREADID;
	put_cursor();
}

static void wait_for_buffers(UInt most_in_use)
{
	for (UChar token; sent - freed > most_in_use; freed++)
		exchange(__NR_recvmsg, &token, sizeof(token));
}

static void send_buffer(void)
{
	UInt length = cursor - buffer;
	if (!length)
		return;
	exchange(__NR_sendmsg, &length, sizeof(length));
	// A reader that has cut us off may still be going through the buffers.
	if (!channel_is_open() && is_shared)
		replace_ring(NULL);
	sent++;
	wait_for_buffers(WIRE_BUFFERS - 1);
	begin_buffer();
}

void channel_flush(void)
{
	fetch_cursor();
	send_buffer();
	put_cursor();
}

const struct wire_ring *channel_drain(void)
{
	channel_flush();
	wait_for_buffers(0);
	return channel_is_open() ? ring : NULL;
}

Bool channel_has_turned(void)
{
	Bool turned = turns_seen != sent;
	turns_seen = sent;
	return turned;
}

// The tail may be where the record is to go.
static void append(enum wire_kind kind, const ULong *arguments, UInt count, const void *tail,
		   UInt tail_size)
{
	struct wire_control head = {WIRE_CONTROL + kind, count, tail_size};
	UChar *place = cursor + sizeof(head) + count * sizeof(*arguments);
	VG_(memmove)(place, tail, tail_size);
	VG_(memset)(place + tail_size, 0, wire_padded(tail_size) - tail_size);
	VG_(memcpy)(cursor, &head, sizeof(head));
	VG_(memcpy)(cursor + sizeof(head), arguments, count * sizeof(*arguments));
	cursor = place + wire_padded(tail_size);
}

void channel_emit(enum wire_kind kind, const ULong *arguments, UInt count, const void *tail,
		  UInt tail_size)
{
	fetch_cursor();
	if (cursor > buffer + WIRE_BUFFER_FILL)
		send_buffer();
	append(kind, arguments, count, tail, tail_size);
	put_cursor();
}

void channel_note(const HChar *format, ...)
{
	HChar text[VKI_PATH_MAX];
	va_list arguments;
	va_start(arguments, format);
	VG_(vsnprintf)(text, sizeof(text), format, arguments);
	va_end(arguments);
	EMIT_WITH(WIRE_NOTE, text, VG_(strlen)(text), 0);
}

void channel_cut(Addr fault, UInt size)
{
	if (!borrower)
		return;
	channel_take_back();
	append(WIRE_CUT, &(ULong){fault}, 1, cursor, size);
	put_cursor();
}
