// The Spark applications of mllib.yaml: `Jobs JOB INPUT OUTPUT`. Each writes a line on what its model found.

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.TreeMap;

import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.mllib.classification.NaiveBayes;
import org.apache.spark.mllib.clustering.GaussianMixture;
import org.apache.spark.mllib.clustering.KMeans;
import org.apache.spark.mllib.fpm.FPGrowth;
import org.apache.spark.mllib.linalg.Vector;
import org.apache.spark.mllib.linalg.Vectors;
import org.apache.spark.mllib.regression.LabeledPoint;
import org.apache.spark.mllib.tree.DecisionTree;
import org.apache.spark.storage.StorageLevel;

public class Jobs {
    static final int CLASSES = 4;
    static final int COLUMNS = 64;

    public static void main(String[] arguments) throws IOException {
        try (var spark = new JavaSparkContext(new SparkConf().setAppName(arguments[0]))) {
            String found = run(spark, arguments[0], Path.of(arguments[1]).toAbsolutePath().toString());
            Files.writeString(Path.of(arguments[2]), arguments[0] + ": " + found + "\n");
        }
    }

    static String run(JavaSparkContext spark, String job, String path) {
        return switch (job) {
            case "kmeans" -> kmeans(points(spark, path, COLUMNS));
            case "mixture" -> mixture(points(spark, path, 4));
            case "tree" -> tree(points(spark, path, COLUMNS));
            case "bayes" -> bayes(points(spark, path, COLUMNS));
            case "patterns" -> patterns(spark.textFile(path, 2).map(line -> List.of(line.split(" "))));
            default -> throw new IllegalArgumentException("there is no job " + job);
        };
    }

    /** The first columns of a file whose rows are a class and its values, as floats. What memory cannot hold is spilled. */
    static JavaRDD<LabeledPoint> points(JavaSparkContext spark, String path, int columns) {
        JavaRDD<LabeledPoint> points = spark.binaryRecords(path, Float.BYTES * (1 + COLUMNS)).map(row -> {
            var floats = ByteBuffer.wrap(row).asFloatBuffer();
            var values = new double[columns];
            Arrays.setAll(values, column -> floats.get(1 + column));
            return new LabeledPoint(floats.get(0), Vectors.dense(values));
        });
        return points.persist(StorageLevel.MEMORY_AND_DISK());
    }

    static String kmeans(JavaRDD<LabeledPoint> points) {
        JavaRDD<Vector> vectors = points.map(LabeledPoint::features);
        var model = new KMeans().setK(CLASSES).setMaxIterations(3).setSeed(1).run(vectors.rdd());
        return "clusters of " + new TreeMap<>(model.predict(vectors).countByValue()).values();
    }

    static String mixture(JavaRDD<LabeledPoint> points) {
        var model = new GaussianMixture().setK(CLASSES).setMaxIterations(3).setSeed(1).run(points.map(LabeledPoint::features));
        return "weights of " + Arrays.stream(model.weights()).mapToObj("%.2f"::formatted).toList();
    }

    static String tree(JavaRDD<LabeledPoint> points) {
        var model = DecisionTree.trainClassifier(points, CLASSES, new TreeMap<>(), "gini", 3, 8);
        return "accuracy of %.2f".formatted(points.mapToDouble(it -> model.predict(it.features()) == it.label() ? 1 : 0).mean());
    }

    static String bayes(JavaRDD<LabeledPoint> points) {
        var model = NaiveBayes.train(points.rdd());
        return "accuracy of %.2f".formatted(points.mapToDouble(it -> model.predict(it.features()) == it.label() ? 1 : 0).mean());
    }

    static String patterns(JavaRDD<List<String>> baskets) {
        var model = new FPGrowth().setMinSupport(0.15).run(baskets.persist(StorageLevel.MEMORY_AND_DISK()));
        return model.freqItemsets().count() + " frequent sets";
    }
}
