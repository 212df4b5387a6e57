"""Linear mixed models: the one system of ridge equations for the effects, and REML on top of it.

groupings → elimination → arrangement      which blocks nest, and the order in which to eliminate them
model_matrix → equations                   Z, and Henderson's equations factorised at one θ
problem_effects                            those equations for ADMM, the null model and Burer-Monteiro
determinant, overlap → likelihood          the restricted likelihood and its derivatives
reml → score_test, working_set             its maximum, over many blocks
mixed_model → mixed_fit, posterior         the interface; standard errors and leverages
"""
