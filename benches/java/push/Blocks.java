import java.nio.ByteBuffer;
import org.roaringbitmap.RoaringBitmap;

/**
 * The blocks of one shuffle, cut from words of a number and noise. Block {@code n = map * reduces +
 * reduce} starts at word n, so it begins with its number and differs from all others throughout.
 */
final class Blocks {
  final int maps;
  final int reduces;
  final int size;
  private final ByteBuffer words;

  Blocks(int maps, int reduces, int size) {
    this.maps = maps;
    this.reduces = reduces;
    this.size = size;
    words = ByteBuffer.allocateDirect(8 * (maps * reduces + size / 8 + 1));
    for (int word = 0; words.hasRemaining(); word++) {
      words.putInt(word).putInt(word * 0x9e3779b9);
    }
  }

  ByteBuffer block(int map, int reduce) {
    return words.slice(8 * (map * reduces + reduce), size);
  }

  /** The maps whose blocks make up a chunk, with every byte compared. */
  RoaringBitmap mapsIn(ByteBuffer chunk, int reduce) {
    RoaringBitmap found = new RoaringBitmap();
    for (int at = chunk.position(); at < chunk.limit(); at += size) {
      int map = chunk.getInt(at) / reduces;
      check(chunk.slice(at, size).equals(block(map, reduce)), "a block has wrong bytes");
      check(found.checkedAdd(map), "a block is repeated");
    }
    return found;
  }

  static void check(boolean held, String otherwise) {
    if (!held) {
      throw new IllegalStateException(otherwise);
    }
  }
}
