import org.apache.spark.sql.SparkSession

/** Stands in for Spark's Scala example of this name, which the pyspark package does not ship. */
object SparkPi {
  def main(arguments: Array[String]): Unit = {
    val spark = SparkSession.builder().appName("Spark Pi").getOrCreate()
    val side = 1000
    val inside = spark.sparkContext
      .parallelize(0 until side, 4)
      .map(row => (0 until side).count(column => math.hypot(row + 0.5, column + 0.5) <= side))
      .reduce(_ + _)
    println(s"Pi is roughly ${4.0 * inside / side / side}")
    spark.stop()
  }
}
