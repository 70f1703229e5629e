-- From the repository's root:
--   spark-sql --jars connector/target/tensorckpt-spark-*.jar -f examples/queries.sql

CREATE OR REPLACE TEMPORARY VIEW changes USING tensorckpt
OPTIONS (path 'samples/tuned', view 'diff', base 'samples/base');

-- Where are the parameters?
SELECT regexp_replace(name, '[0-9]+', 'N') AS module, sum(numel) AS parameters
FROM tensorckpt.`samples/base`
GROUP BY module
ORDER BY parameters DESC, module;

-- Which tensors were frozen?
SELECT name FROM changes WHERE status = 'equal';

-- What is the spectral norm of each query projection?
SELECT name, tensor_singular_values(struct(dtype, shape, data), 1)[0] AS spectral_norm
FROM tensorckpt.`samples/tuned`
WHERE name LIKE '%q_proj%';

-- Which layer moved most?
SELECT layer, sqrt(sum(pow(l2_diff, 2)) / sum(pow(base_l2_norm, 2))) AS relative_change
FROM changes
WHERE layer IS NOT NULL
GROUP BY layer
ORDER BY relative_change DESC;
