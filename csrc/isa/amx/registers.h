// AMX has eight tile registers. We use each at its full size.

constexpr int kRegisterRows = 16, kRegisterBytes = 64;

// GCC's intrinsics do not tell it which memory they touch.
FERRULE_INLINE void sync_memory(const void* touched) { asm volatile("" : : "r"(touched) : "memory"); }

// Another library on this thread may have shaped the registers since our last call. Looking takes a tenth as long as shaping.
FERRULE_INLINE void shape_registers() {
  struct alignas(64) Shapes {
    uint8_t palette, unused[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  };
  static constexpr Shapes kWanted = [] {
    Shapes shapes{1, {}, {}, {}};
    for (int i = 0; i < 8; i++) shapes.row_bytes[i] = kRegisterBytes, shapes.rows[i] = kRegisterRows;
    return shapes;
  }();
  Shapes present;
  _tile_storeconfig(&present);
  sync_memory(&present);
  if (__builtin_memcmp(&present, &kWanted, sizeof present)) _tile_loadconfig(&kWanted);
}
