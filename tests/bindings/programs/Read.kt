import com.maptools.v1.Mapping
import com.maptools.v1.copy
import com.maptools.v1.operator
import java.io.File

fun main(args: Array<String>) {
    check(operator { opType = "Conv" }.opType == "Conv")
    val mapping = Mapping.parseFrom(File(args[0]).readBytes()).copy { clearSummary() }
    val tiles = mapping.deployment.tilesList
    val sites = tiles.sumOf { it.position.x + 100 * it.position.y }
    println("${mapping.formatVersion.minor} ${tiles.size} $sites ${mapping.params.inlineData.size()}")
}
