import io.netty.buffer.ByteBuf;
import io.netty.buffer.Unpooled;
import io.netty.channel.embedded.EmbeddedChannel;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import org.apache.spark.network.protocol.MessageDecoder;
import org.apache.spark.network.shuffle.protocol.BlockTransferMessage;
import org.apache.spark.network.util.TransportFrameDecoder;

/** Answers each line "FAMILY HEX" with the message that Spark decodes from it, or "refused". */
public final class Decode {
  private Decode() {}

  public static void main(String[] args) throws IOException {
    var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = lines.readLine(); line != null; line = lines.readLine()) {
      String[] words = line.split(" ", -1);
      Object message;
      try {
        message = decode(words[0], HexFormat.of().parseHex(words[1]));
      } catch (RuntimeException | ReflectiveOperationException | OutOfMemoryError refusal) {
        message = null;
      }
      System.out.println(message == null ? "refused" : message.getClass().getSimpleName());
    }
  }

  private static Object decode(String family, byte[] wire) throws ReflectiveOperationException {
    if (family.equals("shuffle")) {
      return BlockTransferMessage.Decoder.fromByteBuffer(ByteBuffer.wrap(wire));
    }
    if (family.equals("auth")) {
      return wire[0] == (byte) 0xEA
          ? decodeAs("sasl.SaslMessage", "decode", ByteBuf.class, Unpooled.wrappedBuffer(wire))
          : decodeAs("crypto.AuthMessage", "decodeMessage", ByteBuffer.class, ByteBuffer.wrap(wire));
    }
    var channel = new EmbeddedChannel(new TransportFrameDecoder(), MessageDecoder.INSTANCE);
    // Byte by byte, so that a body after the frame is never taken for another frame.
    for (int i = 0; i < wire.length && channel.inboundMessages().isEmpty(); i++) {
      channel.writeInbound(Unpooled.wrappedBuffer(wire, i, 1));
    }
    return channel.readInbound();
  }

  /** The classes of the handshake messages are not public. */
  private static <T> Object decodeAs(String name, String decoder, Class<T> type, T input)
      throws ReflectiveOperationException {
    Method method = Class.forName("org.apache.spark.network." + name).getMethod(decoder, type);
    method.setAccessible(true);
    return method.invoke(null, input);
  }
}
