import java.util.StringJoiner;
import org.apache.spark.storage.BlockId;
import scala.Product;

/** Prints, for each argument, the class and the parts of the block id that Spark parses from it. */
final class ParseIds {
  private ParseIds() {}

  public static void main(String[] args) {
    for (String text : args) {
      Product id = (Product) BlockId.apply(text);
      StringJoiner line = new StringJoiner(" ").add(id.productPrefix());
      for (int i = 0; i < id.productArity(); i++) {
        line.add(id.productElement(i).toString());
      }
      System.out.println(line);
    }
  }
}
