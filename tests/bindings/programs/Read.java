import com.maptools.v1.Mapping;
import java.nio.file.Files;
import java.nio.file.Path;

public class Read {
  public static void main(String[] args) throws Exception {
    var mapping = Mapping.parseFrom(Files.readAllBytes(Path.of(args[0])));
    var tiles = mapping.getDeployment().getTilesList();
    int sites = 0;
    for (var tile : tiles) sites += tile.getPosition().getX() + 100 * tile.getPosition().getY();
    int weights = mapping.getParams().getInlineData().size();
    System.out.printf("%d %d %d %d%n", mapping.getFormatVersion().getMinor(), tiles.size(), sites, weights);
  }
}
