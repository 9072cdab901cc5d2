// AMX's tile registers in scalar code. It stops where the processor would fault: on shapes that are missing or do not fit.
#include <cassert>
#include <cstdint>
#include <cstring>

struct EmulatedTile {
  int rows, row_bytes;
  uint8_t bytes[16][64];
};

inline thread_local EmulatedTile emulated_tiles[8];

inline EmulatedTile& shaped_tile(int number) {
  assert(emulated_tiles[number].rows > 0);
  return emulated_tiles[number];
}

inline thread_local uint8_t emulated_config[64];

inline void _tile_storeconfig(void* to) { std::memcpy(to, emulated_config, sizeof emulated_config); }

inline void _tile_loadconfig(const void* from) {
  const uint8_t* config = static_cast<const uint8_t*>(from);
  std::memcpy(emulated_config, config, sizeof emulated_config);
  assert(config[0] == 1);
  for (int i = 1; i < 16; i++) assert(config[i] == 0);
  for (int i = 0; i < 16; i++) {
    const int rows = config[48 + i], row_bytes = config[16 + 2 * i] | config[17 + 2 * i] << 8;
    assert(rows <= (i < 8 ? 16 : 0) && row_bytes <= 64 && !rows == !row_bytes);
    if (i < 8) emulated_tiles[i] = {rows, row_bytes, {}};
  }
}

inline void _tile_zero(int number) { std::memset(shaped_tile(number).bytes, 0, sizeof(EmulatedTile::bytes)); }

inline void _tile_loadd(int number, const void* from, long stride) {
  EmulatedTile& tile = shaped_tile(number);
  for (int r = 0; r < tile.rows; r++) std::memcpy(tile.bytes[r], static_cast<const char*>(from) + r * stride, tile.row_bytes);
}

inline void _tile_stream_loadd(int number, const void* from, long stride) { _tile_loadd(number, from, stride); }

inline void _tile_stored(int number, void* to, long stride) {
  const EmulatedTile& tile = shaped_tile(number);
  for (int r = 0; r < tile.rows; r++) std::memcpy(static_cast<char*>(to) + r * stride, tile.bytes[r], tile.row_bytes);
}

inline void _tile_dpbssd(int to, int first, int second) {
  EmulatedTile &sums = shaped_tile(to), &a = shaped_tile(first), &b = shaped_tile(second);
  assert(to != first && to != second && first != second);
  assert(sums.rows == a.rows && sums.row_bytes == b.row_bytes && a.row_bytes == 4 * b.rows);
  for (int r = 0; r < sums.rows; r++) {
    for (int column = 0; column < sums.row_bytes; column += 4) {
      int32_t sum;
      std::memcpy(&sum, &sums.bytes[r][column], sizeof sum);
      for (int i = 0; i < a.row_bytes; i++) sum += int8_t(a.bytes[r][i]) * int8_t(b.bytes[i / 4][column + i % 4]);
      std::memcpy(&sums.bytes[r][column], &sum, sizeof sum);
    }
  }
}
