// A decoder for all of RFC 1951, which is fastest on streams that are mostly short literals.
#include <algorithm>

#include "deflate.h"

namespace gw {
namespace {

constexpr const char* INVALID = "its deflate stream is invalid";
constexpr const char* WRONG_SIZE = "its deflate stream has the wrong size";

// Reads zeros after the end of the stream, and `position` then tells that it has.
struct BitReader {
    const uint8_t* stream;
    size_t size;
    size_t next = 0;
    uint64_t bits = 0;
    uint32_t count = 0;

    // Makes at least 56 bits available.
    void refill() {
        uint64_t word = 0;
        if (__builtin_expect(next + 8 <= size, 1)) {
            word = load64(stream + next);
        } else {
            for (size_t at = next; at < size; at++) word |= uint64_t(stream[at]) << 8 * (at - next);
        }
        bits |= word << count;
        next += (63 - count) / 8;
        count |= 56;
    }

    void drop(uint32_t length) {
        bits >>= length;
        count -= length;
    }

    uint32_t take(uint32_t length) {
        const uint32_t value = uint32_t(bits) & ((1u << length) - 1);
        drop(length);
        return value;
    }

    // Returns the offset of the first byte of which no bit has been taken.
    size_t position() const { return next - count / 8; }

    void seek(size_t position) { *this = {stream, size, position}; }
};

// An entry of a table has the number of bits to drop in its bits 0 to 5, and its number of literals in bits 6
// and 7. Above those are up to three literals, or one other symbol. An entry of 0 has no code that is short
// enough.
constexpr uint32_t LENGTH_MASK = 63, ONE_LITERAL = 64, LITERALS_MASK = 192;
constexpr uint32_t NO_SYMBOL = 0xffff;

// Decodes a Huffman code by a table of its first BITS bits, and longer codes by their canonical order.
template <uint32_t BITS>
struct Table {
    static constexpr uint32_t SIZE = 1u << BITS;
    uint32_t entries[SIZE];
    uint16_t of_length[LONGEST_CODE + 1], first_code[LONGEST_CODE + 1], first_index[LONGEST_CODE + 1];
    uint16_t sorted[288];

    // Returns whether the lengths make a code. The first `literals` symbols are literals.
    bool build(const uint8_t* lengths, uint32_t symbols, uint32_t literals) {
        memset(of_length, 0, sizeof of_length);
        for (uint32_t symbol = 0; symbol < symbols; symbol++) of_length[lengths[symbol]]++;
        uint32_t code = 0, used = 0, next_index[LONGEST_CODE + 1];
        for (uint32_t length = 1; length <= LONGEST_CODE; length++) {
            first_code[length] = uint16_t(2 * code);
            first_index[length] = uint16_t(next_index[length] = used);
            code = 2 * code + of_length[length];
            used += of_length[length];
        }
        // As in zlib, the only incomplete codes are the empty one and a single bit.
        if (code != 1u << LONGEST_CODE && !(used <= 1 && used == of_length[1])) return false;
        for (uint32_t symbol = 0; symbol < symbols; symbol++)
            if (lengths[symbol] > 0) sorted[next_index[lengths[symbol]]++] = uint16_t(symbol);

        // The table of one more bit is two copies of the last, with the codes of that length added.
        entries[0] = 0;
        for (uint32_t length = 1; length <= BITS; length++) {
            memcpy(entries + (1u << (length - 1)), entries, sizeof *entries << (length - 1));
            for (uint32_t i = 0; i < of_length[length]; i++) {
                const uint32_t symbol = sorted[first_index[length] + i];
                entries[reversed(first_code[length] + i, length)] =
                    symbol << 8 | (symbol < literals ? ONE_LITERAL : 0) | length;
            }
        }
        return true;
    }

    // Adds to each entry of a literal the next one or two, where their codes fit in its index too. An entry
    // depends only on those below it, which are still single.
    void join_literals() {
        for (uint32_t index = SIZE; index-- > 0;) {
            uint32_t entry = entries[index];
            bool joins = entry & ONE_LITERAL;
            for (uint32_t place = 16; place <= 24; place += 8) {
                const uint32_t length = entry & LENGTH_MASK, next = entries[index >> length];
                joins &= (next >> 6) & (length + (next & LENGTH_MASK) <= BITS);
                entry += ((next >> 8 << place) + (next & 255)) & -uint32_t(joins);
            }
            entries[index] = entry;
        }
    }

    uint32_t entry(const BitReader& reader) const { return entries[reader.bits & (SIZE - 1)]; }

    // Takes one symbol by its canonical order, without the table.
    uint32_t search(BitReader& reader, uint32_t shortest) const {
        const uint32_t longest_code = reversed(uint32_t(reader.bits) & 0x7fff, LONGEST_CODE);
        for (uint32_t length = shortest; length <= LONGEST_CODE; length++) {
            const uint32_t rank = (longest_code >> (LONGEST_CODE - length)) - first_code[length];
            if (rank < of_length[length]) {
                reader.drop(length);
                return sorted[first_index[length] + rank];
            }
        }
        return NO_SYMBOL;
    }

    // Takes one symbol, whose entry must not be a joined one.
    uint32_t take(BitReader& reader) const {
        const uint32_t found = entry(reader);
        if (found == 0) return search(reader, BITS + 1);
        reader.drop(found & LENGTH_MASK);
        return found >> 8;
    }
};

class Inflater {
public:
    Inflater(const uint8_t* stream, size_t stream_bytes, uint8_t* data, size_t bytes)
        : input{stream, stream_bytes}, start(data), output(data), end(data + bytes) {}

    const char* run() {
        input.refill();
        const uint32_t method = input.take(8), flags = input.take(8);
        if (method % 16 != 8 || method / 16 > 7 || (method * 256 + flags) % 31 != 0 || flags & 32)
            return INVALID;
        for (bool is_last = false; !is_last;) {
            input.refill();
            is_last = input.take(1);
            if (const char* error = read_block(input.take(2))) return error;
            if (input.position() > input.size) return WRONG_SIZE;
        }
        if (output != end || input.position() + 4 != input.size) return WRONG_SIZE;
        uint32_t checksum;
        memcpy(&checksum, input.stream + input.position(), 4);
        return __builtin_bswap32(checksum) == adler32(start, end - start) ? nullptr : "its checksum is wrong";
    }

private:
    // One refill is enough for this many entries of the literals' table.
    static constexpr uint32_t ENTRIES_PER_REFILL = 5, TABLE_BITS = 11;
    // Joining literals takes as long as decoding about this many.
    static constexpr ptrdiff_t WORTH_JOINING = 8192;

    BitReader input;
    uint8_t *start, *output, *end;
    Table<TABLE_BITS> literals;
    Table<8> distances;

    const char* read_block(uint32_t type) {
        if (type == STORED_BLOCK) return copy_stored();
        // Streams are padded with empty fixed blocks, which need no tables.
        if (type == FIXED_BLOCK && input.bits % 128 == 0) {
            input.drop(7);
            return nullptr;
        }
        const bool has_codes =
            type == FIXED_BLOCK ? build_fixed_codes() : type == DYNAMIC_BLOCK && read_codes();
        return has_codes ? read_symbols() : INVALID;
    }

    const char* copy_stored() {
        input.drop(input.count % 8);
        const size_t bytes = input.take(16);
        if ((input.take(16) ^ bytes) != 0xffff) return INVALID;
        const size_t at = input.position();
        if (at + bytes > input.size || bytes > size_t(end - output)) return WRONG_SIZE;
        memcpy(output, input.stream + at, bytes);
        output += bytes;
        input.seek(at + bytes);
        return nullptr;
    }

    bool build_fixed_codes() {
        uint8_t lengths[288 + 32];
        for (uint32_t i = 0; i < sizeof lengths; i++)
            lengths[i] = i < 144 ? 8 : i < 256 ? 9 : i < 280 ? 7 : i < 288 ? 8 : 5;
        return literals.build(lengths, 288, 256) && distances.build(lengths + 288, 32, 0);
    }

    bool read_codes() {
        const uint32_t literal_count = input.take(5) + 257, distance_count = input.take(5) + 1;
        const uint32_t listed = input.take(4) + 4, total = literal_count + distance_count;
        if (literal_count > LITERAL_LENGTH_SYMBOLS || distance_count > 30) return false;
        uint8_t lengths[LITERAL_LENGTH_SYMBOLS + 30] = {};
        for (uint32_t i = 0; i < listed; i++) {
            input.refill();
            lengths[CODE_LENGTH_ORDER[i]] = uint8_t(input.take(3));
        }
        Table<7> length_code;
        if (!length_code.build(lengths, 19, 0)) return false;
        for (uint32_t at = 0; at < total;) {
            input.refill();
            const uint32_t symbol = length_code.take(input);
            if (symbol < 16) {
                lengths[at++] = uint8_t(symbol);
                continue;
            }
            const uint32_t run = symbol == 16   ? 3 + input.take(2)
                                 : symbol == 17 ? 3 + input.take(3)
                                                : 11 + input.take(7);
            if (symbol == NO_SYMBOL || at + run > total || (symbol == 16 && at == 0)) return false;
            memset(lengths + at, symbol == 16 ? lengths[at - 1] : 0, run);
            at += run;
        }
        if (lengths[END_OF_BLOCK] == 0 || !literals.build(lengths, literal_count, 256)) return false;
        const bool has_short_literal = std::any_of(
            lengths, lengths + 256, [](uint8_t length) { return length > 0 && 2 * length <= TABLE_BITS; });
        if (has_short_literal && end - output >= WORTH_JOINING) literals.join_literals();
        return distances.build(lengths + literal_count, distance_count, 0);
    }

    const char* read_symbols() {
        // Local copies stay in registers, which members could not while bytes are stored.
        BitReader reader = input;
        uint8_t *next = output, *const last = end;
        for (;;) {
            reader.refill();
            uint32_t symbol;
            if (last - next > 3 * ENTRIES_PER_REFILL) {
                uint32_t taken = 0;
#pragma GCC unroll 5
                for (; taken < ENTRIES_PER_REFILL; taken++) {
                    const uint32_t entry = literals.entry(reader), bytes = entry >> 8;
                    if ((entry & LITERALS_MASK) == 0) break;
                    memcpy(next, &bytes, sizeof bytes);
                    next += entry >> 6 & 3;
                    reader.drop(entry & LENGTH_MASK);
                }
                if (taken == ENTRIES_PER_REFILL) continue;
                reader.refill();
                symbol = literals.take(reader);
            } else {
                symbol = literals.search(reader, 1);
            }

            if (symbol < END_OF_BLOCK) {
                if (next == last) return WRONG_SIZE;
                *next++ = uint8_t(symbol);
                continue;
            }
            if (symbol == END_OF_BLOCK) break;
            if (symbol >= LITERAL_LENGTH_SYMBOLS) return INVALID;
            const uint32_t extra_bits = length_extra_bits(symbol);
            const uint32_t base = symbol < 265    ? symbol - 257
                                  : symbol == 285 ? 255
                                                  : (4 + (symbol - 261) % 4) << extra_bits;
            const ptrdiff_t length = 3 + base + reader.take(extra_bits);
            const uint32_t code = distances.take(reader);
            if (code >= 30) return INVALID;
            const ptrdiff_t distance =
                1 + (code < 4 ? code : ((2 + code % 2) << (code / 2 - 1)) + reader.take(code / 2 - 1));
            if (distance > next - start) return INVALID;
            if (length > last - next) return WRONG_SIZE;
            copy_match(next, length, distance, last - next - length >= 32);
            next += length;
        }
        input = reader;
        output = next;
        return nullptr;
    }

    // If `may_overrun`, up to 32 bytes after the match may be overwritten.
    static void copy_match(uint8_t* to, ptrdiff_t length, ptrdiff_t distance, bool may_overrun) {
        if (may_overrun && distance == 1) {
            const uint8_t byte = to[-1];
            for (ptrdiff_t at = 0; at < length; at += 32) memset(to + at, byte, 32);
        } else if (may_overrun && distance >= 8) {
            for (ptrdiff_t at = 0; at < length; at += 8) memcpy(to + at, to + at - distance, 8);
        } else {
            for (ptrdiff_t at = 0; at < length; at++) to[at] = to[at - distance];
        }
    }
};

}  // namespace

const char* inflate(const uint8_t* stream, size_t stream_bytes, uint8_t* data, size_t bytes) {
    return Inflater(stream, stream_bytes, data, bytes).run();
}

}  // namespace gw
