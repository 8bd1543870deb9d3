// A deflate encoder for residuals, which have a skewed distribution and runs, but few other repeats.
#include "deflate.h"

#include <algorithm>

namespace gw {
namespace {

constexpr size_t BLOCK_BYTES = 32768;
// Planes shorter than this share their blocks.
constexpr size_t SHORTEST_OWN_PLANE = 64;
// Four codes of this length fit in a word beside the bits that are waiting.
constexpr uint32_t LONGEST_OWN_CODE = 14;
// A run is coded as a match if its literals would take this many bits.
constexpr uint32_t MATCH_BITS = 10;

// Writes whole words, so it needs 8 bytes of space after the last bit.
struct BitWriter {
    uint8_t* next;
    uint64_t waiting = 0;
    uint32_t count = 0;

    void add(uint64_t value, uint32_t bits) {
        waiting |= value << count;
        count += bits;
    }

    void flush() {
        memcpy(next, &waiting, sizeof waiting);
        next += count / 8;
        waiting >>= count & 56;
        count %= 8;
    }

    void put(uint64_t value, uint32_t bits) {
        add(value, bits);
        flush();
    }

    void align() { put(0, -count % 8); }
};

// A Huffman code for N symbols.
template <uint32_t N>
struct Code {
    uint8_t lengths[N] = {};
    uint16_t words[N];

    // Finds lengths of at most `longest` bits for the symbols that occur, of which there must be two or more.
    Code(const uint32_t* counts, uint32_t longest) {
        uint32_t leaves[N], used = 0;
        for (uint32_t symbol = 0; symbol < N; symbol++)
            if (counts[symbol] > 0) leaves[used++] = counts[symbol] << 9 | symbol;
        std::sort(leaves, leaves + used);

        // Inner nodes are made in order of weight, so the two lightest nodes are at the fronts of two queues.
        uint32_t weights[N], parents[2 * N], depths[2 * N];
        for (uint32_t made = 0, leaf = 0, inner = 0; made + 1 < used; made++) {
            weights[made] = 0;
            for (int child = 0; child < 2; child++) {
                const bool is_leaf = leaf < used && (inner == made || leaves[leaf] >> 9 <= weights[inner]);
                weights[made] += is_leaf ? leaves[leaf] >> 9 : weights[inner];
                parents[is_leaf ? leaf++ : used + inner++] = used + made;
            }
        }
        uint32_t of_length[LONGEST_CODE + 1] = {}, space = 0;
        depths[2 * used - 2] = 0;
        for (uint32_t node = 2 * used - 2; node-- > 0;) depths[node] = depths[parents[node]] + 1;
        for (uint32_t leaf = 0; leaf < used; leaf++) {
            const uint32_t length = std::min(depths[leaf], longest);
            of_length[length]++;
            space += 1u << (longest - length);
        }
        // Codes that were cut short overfill the tree. Each step moves one of them beside a shorter code.
        for (; space > 1u << longest; space--) {
            uint32_t length = longest - 1;
            while (of_length[length] == 0) length--;
            of_length[longest]--;
            of_length[length]--;
            of_length[length + 1] += 2;
        }
        for (uint32_t length = longest, leaf = 0; length > 0; length--)
            for (uint32_t i = 0; i < of_length[length]; i++) lengths[leaves[leaf++] & 511] = uint8_t(length);

        uint32_t next[LONGEST_CODE + 1] = {};
        for (uint32_t length = 1; length <= longest; length++)
            next[length] = (next[length - 1] + of_length[length - 1]) * 2;
        for (uint32_t symbol = 0; symbol < N; symbol++)
            words[symbol] = uint16_t(reversed(next[lengths[symbol]]++, lengths[symbol]));
    }

    void add(BitWriter& writer, uint32_t symbol) const { writer.add(words[symbol], lengths[symbol]); }
};

using LiteralCode = Code<LITERAL_LENGTH_SYMBOLS>;

uint32_t length_symbol(uint32_t length) {
    if (length == LONGEST_MATCH) return 285;
    const uint32_t extra_bits = 29 - __builtin_clz((length - 3) | 4);
    return 257 + 4 * extra_bits + ((length - 3) >> extra_bits);
}

// A block's matches, which all have the distance 1, and the counts of its symbols.
struct Tokens {
    struct Run {
        uint16_t start, length;
    };
    Run runs[BLOCK_BYTES / 4 + 1];
    uint32_t run_count = 0;
    uint32_t counts[LITERAL_LENGTH_SYMBOLS] = {};

    Tokens(const uint8_t* data, uint32_t bytes) {
        count_bytes(data, bytes);
        find_runs(data, bytes);
        counts[END_OF_BLOCK] = 1;
    }

    void count_bytes(const uint8_t* data, uint32_t bytes) {
        // With several tables, equal bytes need not wait for each other.
        uint16_t tables[8][256] = {};
        uint32_t at = 0;
        for (; at + 8 <= bytes; at += 8)
            for (int i = 0; i < 8; i++) tables[i][data[at + i]]++;
        for (; at < bytes; at++) tables[0][data[at]]++;
        for (const auto& table : tables)
            for (int byte = 0; byte < 256; byte++) counts[byte] += table[byte];
    }

    void find_runs(const uint8_t* data, uint32_t bytes) {
        uint8_t shortest[256];
        for (int byte = 0; byte < 256; byte++) {
            const uint32_t literal_bits =
                std::max(1, 31 - __builtin_clz(bytes * 3 / (2 * counts[byte] + 1) | 1));
            shortest[byte] = uint8_t(std::max(3u, MATCH_BITS / literal_bits));
        }
        constexpr uint64_t LOW_BITS = 0x7f7f7f7f7f7f7f7f;
        const auto changes = [&](uint32_t at) { return load64(data + at) ^ load64(data + at - 1); };
        for (uint32_t at = 1; at + 8 <= bytes;) {
            const uint64_t changed = changes(at),
                           same = ~(((changed & LOW_BITS) + LOW_BITS) | changed | LOW_BITS);
            const uint64_t three_same = same & same >> 8 & same >> 16;
            if (three_same == 0) {
                at += 6;
                continue;
            }
            uint32_t start = at + __builtin_ctzll(three_same) / 8;
            const uint8_t byte = data[start];
            at = start + 3;
            while (at + 8 <= bytes && changes(at) == 0) at += 8;
            if (at + 8 <= bytes) at += __builtin_ctzll(changes(at)) / 8;
            while (at < bytes && data[at] == byte) at++;
            while (at - start >= shortest[byte]) {
                const uint32_t length = std::min(at - start, LONGEST_MATCH);
                runs[run_count++] = {uint16_t(start), uint16_t(length)};
                counts[byte] -= length;
                counts[length_symbol(length)]++;
                start += length;
            }
        }
    }
};

// The start of a dynamic block, which lists the lengths of its codes.
struct BlockHeader {
    uint8_t bytes[320];
    size_t bits;

    BlockHeader(const LiteralCode& code, bool is_last) {
        uint32_t symbols = LITERAL_LENGTH_SYMBOLS;
        while (code.lengths[symbols - 1] == 0) symbols--;
        // Two distances of one bit each make a complete code, which every inflater accepts.
        uint8_t lengths[LITERAL_LENGTH_SYMBOLS + 2];
        memcpy(lengths, code.lengths, symbols);
        lengths[symbols] = lengths[symbols + 1] = 1;

        struct Item {
            uint8_t symbol, extra, extra_bits;
        } items[sizeof lengths];
        uint32_t item_count = 0, counts[19] = {};
        for (uint32_t at = 0, end = symbols + 2; at < end;) {
            const uint8_t length = lengths[at];
            uint8_t run = 1;
            while (at + run < end && lengths[at + run] == length && run < (length == 0 ? 138 : 6)) run++;
            Item item = {length, 0, 0};
            if (length == 0 && run >= 11) {
                item = {18, uint8_t(run - 11), 7};
            } else if (length == 0 && run >= 3) {
                item = {17, uint8_t(run - 3), 3};
            } else if (run >= 3 && at > 0 && lengths[at - 1] == length) {
                item = {16, uint8_t(run - 3), 2};
            } else {
                run = 1;
            }
            items[item_count++] = item;
            counts[item.symbol]++;
            at += run;
        }

        const Code<19> length_code(counts, 7);
        uint32_t listed = 19;
        while (length_code.lengths[CODE_LENGTH_ORDER[listed - 1]] == 0) listed--;
        BitWriter writer = {bytes};
        writer.put(is_last | DYNAMIC_BLOCK << 1 | (symbols - 257) << 3 | 1 << 8 | (listed - 4) << 13, 17);
        for (uint32_t i = 0; i < listed; i++) writer.put(length_code.lengths[CODE_LENGTH_ORDER[i]], 3);
        for (uint32_t i = 0; i < item_count; i++) {
            length_code.add(writer, items[i].symbol);
            writer.put(items[i].extra, items[i].extra_bits);
        }
        bits = 8 * (writer.next - bytes) + writer.count;
    }

    void write(BitWriter& writer) const {
        for (size_t at = 0; at < bits; at += 8)
            writer.put(bytes[at / 8], uint32_t(std::min<size_t>(8, bits - at)));
    }
};

// The writer is passed by value, so that it stays in registers while bytes are stored.
BitWriter write_tokens(BitWriter writer, const uint8_t* data, uint32_t bytes, const Tokens& tokens,
                       const LiteralCode& code) {
    for (uint32_t run = 0, at = 0;; run++) {
        const uint32_t end = run < tokens.run_count ? tokens.runs[run].start : bytes;
        for (; at + 4 <= end; at += 4) {
            for (int i = 0; i < 4; i++) code.add(writer, data[at + i]);
            writer.flush();
        }
        for (; at < end; at++) code.add(writer, data[at]);
        writer.flush();
        if (run == tokens.run_count) break;
        const uint32_t length = tokens.runs[run].length, symbol = length_symbol(length);
        const uint32_t extra_bits = length_extra_bits(symbol);
        code.add(writer, symbol);
        // The code of the distance is one zero bit.
        writer.put((length - 3) & ((1u << extra_bits) - 1), extra_bits + 1);
        at += length;
    }
    code.add(writer, END_OF_BLOCK);
    writer.flush();
    return writer;
}

// A stream that is written block by block, or only measured if the writer has no buffer.
struct Stream {
    BitWriter writer;
    size_t capacity;
    uint64_t bits = 16;

    size_t bytes() const { return (bits + 7) / 8 + 4; }

    // Returns whether the block fits.
    bool add_block(const uint8_t* data, uint32_t size, bool is_last) {
        const Tokens tokens(data, size);
        const LiteralCode code(tokens.counts, LONGEST_OWN_CODE);
        const BlockHeader header(code, is_last);
        uint64_t coded_end = bits + header.bits + tokens.run_count;
        for (uint32_t symbol = 0; symbol < LITERAL_LENGTH_SYMBOLS; symbol++)
            coded_end += tokens.counts[symbol] * (code.lengths[symbol] + length_extra_bits(symbol));
        const uint64_t stored_end = (bits + 3 + 7) / 8 * 8 + 32 + 8 * size;
        // A stored block is read many times as fast, which is worth a bit in every 16 bytes.
        const bool is_stored = stored_end <= coded_end + size / 16;
        bits = is_stored ? stored_end : coded_end;
        if (bytes() + sizeof writer.waiting > capacity) return false;
        if (writer.next == nullptr) return true;

        if (is_stored) {
            writer.put(is_last | STORED_BLOCK << 1, 3);
            writer.align();
            writer.put(size | ~size << 16, 32);
            memcpy(writer.next, data, size);
            writer.next += size;
        } else {
            header.write(writer);
            writer = write_tokens(writer, data, size, tokens, code);
        }
        return true;
    }
};

}  // namespace

size_t deflate(const uint8_t* data, size_t planes, size_t plane_bytes, uint8_t* stream, size_t capacity) {
    const size_t bytes = planes * plane_bytes;
    if (plane_bytes < SHORTEST_OWN_PLANE) plane_bytes = bytes;
    // The two bytes of zlib's header wait in the writer.
    Stream out = {{stream, 0x0178, 16}, capacity};
    for (size_t at = 0; at < bytes;) {
        const size_t left = plane_bytes - at % plane_bytes,
                     size = left / ((left + BLOCK_BYTES - 1) / BLOCK_BYTES);
        if (!out.add_block(data + at, uint32_t(size), at + size == bytes)) return 0;
        at += size;
    }
    if (stream != nullptr) {
        out.writer.align();
        out.writer.put(__builtin_bswap32(adler32(data, bytes)), 32);
    }
    return out.bytes();
}

uint32_t adler32(const uint8_t* data, size_t bytes) {
    // Each lane sums every LANES-th byte, in loops that compilers vectorise. The sums of sums of ROWS bytes
    // fit in 16 bits.
    constexpr size_t LANES = 32, ROWS = 16, GROUP = LANES * ROWS, MOST_GROUPS = 128, MODULUS = 65521;
    uint64_t low = 1, high = 0;
    while (bytes >= GROUP) {
        const size_t groups = std::min(bytes / GROUP, MOST_GROUPS);
        uint32_t sums[LANES] = {}, sums_of_sums[LANES] = {};
        for (size_t group = 0; group < groups; group++, data += GROUP) {
            for (size_t lane = 0; lane < LANES; lane++) {
                uint16_t sum = 0, sum_of_sums = 0;
                for (size_t row = 0; row < ROWS; row++) {
                    sum += data[row * LANES + lane];
                    sum_of_sums += sum;
                }
                sums_of_sums[lane] += sums[lane] * uint32_t(ROWS) + sum_of_sums;
                sums[lane] += sum;
            }
        }
        high += low * groups * GROUP;
        for (size_t lane = 0; lane < LANES; lane++) {
            low += sums[lane];
            high += LANES * uint64_t(sums_of_sums[lane]) - lane * sums[lane];
        }
        low %= MODULUS;
        high %= MODULUS;
        bytes -= groups * GROUP;
    }
    for (size_t at = 0; at < bytes; at++) high += low += data[at];
    return uint32_t(high % MODULUS << 16 | low % MODULUS);
}

}  // namespace gw
