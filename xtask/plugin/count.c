/*
 * A QEMU plugin that counts how often each block of guest code runs.
 *
 * The counts are in a file that the benchmark reads while the guest runs. Its layout is `struct
 * table`, which xtask/src/bench/meter.rs mirrors. The plugin's only argument is `table=PATH`.
 */
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Version 1 of QEMU's interface for plugins, whose header Debian does not ship. */
struct qemu_block;
struct qemu_instruction;
enum { QEMU_PLUGIN_INLINE_ADD_U64 };

const int qemu_plugin_version = 1;

size_t qemu_plugin_tb_n_insns(const struct qemu_block *block);
uint64_t qemu_plugin_tb_vaddr(const struct qemu_block *block);
struct qemu_instruction *qemu_plugin_tb_get_insn(const struct qemu_block *block, size_t index);
const void *qemu_plugin_insn_data(const struct qemu_instruction *instruction);
size_t qemu_plugin_insn_size(const struct qemu_instruction *instruction);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, struct qemu_block *));
void qemu_plugin_register_vcpu_tb_exec_inline(struct qemu_block *block, int operation,
					      void *counter, uint64_t amount);

/* One translation of some straight-line code. */
struct block {
	uint64_t address;
	uint64_t runs;
	uint32_t instructions;
	uint16_t locked;
	/* It is one more step of a `rep` instruction. */
	uint16_t is_rep_step;
};

struct table {
	/* The translations so far. More than the file has room for means that some were lost. */
	uint64_t used;
	struct block blocks[];
};

/* What counting needs to know of an instruction. */
struct decoded {
	bool is_locked;
	bool is_repeated;
};

static struct table *table;
static uint64_t capacity;

static bool is_prefix(uint8_t byte)
{
	static const uint8_t legacy[] = { 0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67,
					  0xf0, 0xf2, 0xf3 };
	bool is_rex = (byte & 0xf0) == 0x40;

	return is_rex || memchr(legacy, byte, sizeof(legacy));
}

static struct decoded decode(const struct qemu_instruction *instruction)
{
	const uint8_t *code = qemu_plugin_insn_data(instruction);
	size_t size = qemu_plugin_insn_size(instruction);
	size_t prefixes = 0;

	while (prefixes + 1 < size && is_prefix(code[prefixes]))
		prefixes++;

	uint8_t opcode = code[prefixes];
	bool is_string = opcode >= 0xa4 && opcode <= 0xaf && opcode != 0xa8 && opcode != 0xa9;
	bool has_rep = memchr(code, 0xf3, prefixes) || memchr(code, 0xf2, prefixes);
	bool has_lock = memchr(code, 0xf0, prefixes);
	/* An exchange with memory is locked without the prefix. */
	bool is_exchange = (opcode == 0x86 || opcode == 0x87) && prefixes + 1 < size &&
			   code[prefixes + 1] >> 6 != 3;

	return (struct decoded){ .is_locked = has_lock || is_exchange,
				 .is_repeated = has_rep && is_string };
}

/* The benchmark has QEMU emulate every CPU on one thread, so nothing here needs a lock. */
static void count_block(uint64_t id, struct qemu_block *translated)
{
	uint64_t index = table->used++;

	(void)id;
	if (index >= capacity)
		return;

	struct block *block = &table->blocks[index];

	block->address = qemu_plugin_tb_vaddr(translated);
	block->instructions = qemu_plugin_tb_n_insns(translated);
	for (size_t i = 0; i < block->instructions; i++) {
		struct decoded instruction = decode(qemu_plugin_tb_get_insn(translated, i));

		block->locked += instruction.is_locked;
		/* QEMU ends a block with each step, and begins the next at the same instruction. */
		block->is_rep_step = instruction.is_repeated && block->instructions == 1;
	}
	qemu_plugin_register_vcpu_tb_exec_inline(translated, QEMU_PLUGIN_INLINE_ADD_U64,
						 &block->runs, 1);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	static const char key[] = "table=";
	struct stat status;

	(void)info;
	if (argc != 1 || strncmp(argv[0], key, strlen(key)) != 0)
		return -1;

	int file = open(argv[0] + strlen(key), O_RDWR | O_CLOEXEC);

	if (file < 0 || fstat(file, &status) != 0)
		return -1;
	table = mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	close(file);
	if (table == MAP_FAILED)
		return -1;

	capacity = (status.st_size - sizeof(*table)) / sizeof(struct block);
	qemu_plugin_register_vcpu_tb_trans_cb(id, count_block);
	return 0;
}
