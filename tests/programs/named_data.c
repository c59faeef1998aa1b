// SPDX-License-Identifier: GPL-2.0-or-later
/* Never run: it gives names to the addresses of synthetic samples. */
long table[512], index_of[512], journal[512];

long look_up(long key)
{
	return table[index_of[key]];
}

void append(long key)
{
	journal[key] = key;
}

int main(void)
{
	return 0;
}
