// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * A spool is a file that is only appended to, together with the bytes that are yet to reach it.
 * Those stay in memory until the file system has accepted them, so a failed write loses nothing and
 * can be repeated, also into another file. Disk blocks can be reserved past the file's end, where
 * they stay ours while others fill the disk. Functions that return false leave the cause in
 * `failure`. A spool has no lock of its own.
 */
#pragma once

#include "libop/base/bytes.h"
#include "libop/base/error.h"

struct spool {
	int fd;		   // open to read and write; -1 while there is no file
	int failure;	   // why bytes are held, as an errno; otherwise 0
	bool is_guarded;   // nothing is written, for ESTALE, once another has changed the file
	uint64_t stored;   // bytes in the file; what a failed write left comes after them
	uint64_t reserved; // the offset up to which the file has its blocks
	byte_vec held;	   // the bytes that follow the stored ones
	uint64_t size, mtime_ns; // of the file, as we left it
};

void spool_deinit(struct spool *spool);
// Writes the held bytes.
bool spool_flush(struct spool *spool);
// The failure of a write to that path, with its remedy.
struct error *spool_error(int failure, const char *path);
// Whether another has written to the file since we did. spool_accept takes it as it is.
bool spool_was_changed(const struct spool *spool);
void spool_accept(struct spool *spool);
// Reserves `needed` bytes, and more if the disk can spare them. Returns an errno, or 0.
int spool_reserve(struct spool *spool, uint64_t needed);
// Gives back what is reserved.
void spool_trim(struct spool *spool);
// Carries on in an empty file, which it takes even on failure, after copying the stored bytes.
bool spool_move(struct spool *spool, int fd);
// Closes the file, and forgets what it stored.
void spool_detach(struct spool *spool);

// The size that no file of this process may exceed.
uint64_t file_size_limit(void);
// Whether the name leads to the open file. `flags` are those of fstatat.
bool file_is_at(int fd, int directory, const char *name, int flags);
// Whether a file of that size would leave the recording 256 MiB, or an eighth of a small disk.
bool disk_can_spare(int directory, uint64_t size);
