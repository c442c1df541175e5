import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.function.IntUnaryOperator;

/** A file that {@code emberwire bench} wrote, whose bytes follow from their positions. */
record DataFile(Path folder, String name) {
  private static final int STRIDE = 16_381;

  static long word(long index) {
    long product = index * 0x9E3779B97F4A7C15L;
    return product ^ (product >>> 32);
  }

  /** Checks the same bytes of a piece as {@code emberwire bench} does. */
  static void check(long offset, int length, IntUnaryOperator piece) {
    for (int i = 0; i < length; i += STRIDE) {
      checkByte(offset + i, piece.applyAsInt(i));
    }
    if (length > 0) {
      checkByte(offset + length - 1, piece.applyAsInt(length - 1));
    }
  }

  private static void checkByte(long at, int found) {
    if (found != (byte) (word(at / 8) >>> (at % 8 * 8))) {
      throw new IllegalStateException("byte " + at + " of the file is wrong");
    }
  }

  Path path() {
    return folder.resolve(name);
  }

  long length() {
    return path().toFile().length();
  }

  void checkAndRemoveCopy(String copy) throws IOException {
    try (FileChannel file = FileChannel.open(folder.resolve(copy))) {
      if (file.size() != length()) {
        throw new IllegalStateException(file.size() + " bytes were stored");
      }
      ByteBuffer one = ByteBuffer.allocate(1);
      for (long at = 0; file.read(one.clear(), at) > 0; at += 1_000_003) {
        checkByte(at, one.get(0));
      }
    }
    Files.delete(folder.resolve(copy));
  }

  /** Java has no posix_fadvise, but GNU dd calls it for this. */
  void evict() throws IOException, InterruptedException {
    var dd = new ProcessBuilder("dd", "if=" + path(), "iflag=nocache", "count=0", "status=none");
    if (dd.redirectError(ProcessBuilder.Redirect.INHERIT).start().waitFor() != 0) {
      throw new IOException("cannot evict " + path());
    }
  }
}
