# In a checkout of SSD or RefineDet: VOC's databases, by its own scripts, and a VGG to start from.
for year in 2007 2012; do python "$HERE/generate.py" voc "$HOME/data/VOCdevkit/VOC$year"; done
bash data/VOC0712/create_list.sh
bash data/VOC0712/create_data.sh
# The nets insist on the names of 4952 test images. Their database wraps round likewise.
sizes=data/VOC0712/test_name_size.txt
awk '{ line[NR] = $0 } END { for (i = 0; i < 4952; i++) print line[i % NR + 1] }' $sizes > sizes.txt
mv sizes.txt $sizes
python "$HERE/reduced_vgg.py"
